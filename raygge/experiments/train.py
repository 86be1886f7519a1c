"""`raygge train`: one run."""

from raygge.config import identify_classes, merged
from raygge.errors import SettingError, reworded
from raygge.experiments.request import Request, code_part
from raygge.options import TrainOptions
from raygge.results.experiment import Experiment
from raygge.training.config_file import read_config


def build(request: Request, options: TrainOptions) -> Experiment:
    """Return the experiment of a single run. The flags win over the settings of `--config`."""
    config, request = options.config, request.after(options.config)
    from_file = read_config(config, options.code) if config else {}
    names = {"method.name": options.method, "backbone.name": options.backbone}
    from_flags = {path: name for path, name in names.items() if name} | request.overrides
    given = identify_classes(merged(from_file, from_flags))
    try:
        run = request.resolve(given)
    except SettingError as error:
        if error.path in from_file.keys() - from_flags.keys():
            raise reworded(error, f"{config}: {error}") from error.__cause__
        raise
    request.check(run)
    code = request.own_code([run])
    revisions = [file.revision for file in run.outside_files()]
    experiment = request.experiment(
        "train",
        run.method.name.rpartition(":")[2],
        {"settings": {"presets": options.preset, "revisions": revisions, **given}}
        | code_part(code),
        marks=request.marks([run]),
        master_seed=run.seed,
        dev_from_test=run.train.dev_from_test,
        code=code,
    )
    return experiment.model_copy(update={"rows": {experiment.name: run.settings()}})
