"""`raygge train`: one run."""

from pathlib import Path

from raygge.analysis.selection import selection_rule
from raygge.config import merged
from raygge.errors import SettingError, blame
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Request, code_setup
from raygge.training.config_file import read_config


def build(
    request: Request,
    method: str | None = None,
    backbone: str | None = None,
    config: Path | None = None,
) -> Experiment:
    from_file = read_config(config) if config else {}
    names = {"method.name": method, "backbone.name": backbone}
    from_flags = {path: name for path, name in names.items() if name} | request.overrides
    try:
        run = request.resolve(merged(from_file, from_flags))
    except SettingError as error:
        if error.path in from_file.keys() - from_flags.keys():
            raise blame(error, config) from error.__cause__
        raise
    request.check(run)
    code, settings = request.own_code([run]), run.settings()
    setup = {"data": request.dataset.fingerprint, "settings": settings} | code_setup(code)
    name = request.name(run.method.name.rpartition(":")[2], setup)
    return Experiment(
        kind="train",
        name=name,
        setup=setup,
        dataset=request.dataset,
        selection=selection_rule([], run.settings()),
        rows={name: run},
        code=code,
    )
