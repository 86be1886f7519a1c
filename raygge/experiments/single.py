"""`raygge train`: one run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raygge.analysis.selection import selection_rule
from raygge.config import Settings
from raygge.errors import InputError, RunError, SettingError, blame
from raygge.experiments.dry_run import dry_run
from raygge.experiments.execution import carry_out
from raygge.experiments.request import Observer, Options, Request, code_setup
from raygge.experiments.resuming import plan_or_resume
from raygge.experiments.seed_runs import SeedRuns
from raygge.experiments.session import Session, Work, open_session
from raygge.files import write_text
from raygge.results import layout
from raygge.results.run import Run
from raygge.tracking.entries import Entry, entry_of
from raygge.training.config import RunConfig
from raygge.training.config_file import config_text, read_config
from raygge.training.editions import without_unused_additions


def train(
    options: Options,
    observer: Observer,
    *,
    method: str | None = None,
    backbone: str | None = None,
    config: Path | None = None,
    plan_only: bool = False,
) -> dict[str, Any]:
    from_file = read_config(config) if config else {}
    names = {"method.name": method, "backbone.name": backbone}
    named = {path: name for path, name in names.items() if name}

    def plan(request: Request) -> tuple[Work, None]:
        try:
            resolved = request.resolve(from_file | named | request.overrides)
        except InputError as error:
            raise _blame(error, config, from_file, request.overrides) from error.__cause__
        return _work(request, resolved), None

    request, work, _ = plan_or_resume(Request(options), observer, plan)
    if plan_only:
        return dry_run(request, work)
    with open_session(request, work, observer) as session:
        source = _One(session)
        write_text(session.directory / "config.yaml", config_text(source.run.settings))
        run, model = source.run, session.directory / layout.MODEL
        if source.has_work and model.exists():  # It is only to be scored on a new test set.
            session.model(run).upload(model)
        carry_out(session, source)
        if run.error:
            raise RunError(run.error)
        if not model.exists():
            session.model(run).download(model)
        if session.storage.path == session.directory:
            (session.storage / "checkpoints").delete()  # the same model, on the same disk
        session.flush()
        return session.conclude(
            {
                "run_id": session.run_ids.get(run.key),
                "checkpoint": str(model),
                "metrics": run.metrics,
                "selection": selection_rule([], run.settings),
            }
        )


def _work(request: Request, config: RunConfig) -> Work:
    request.check(config)
    options, code = request.options, request.own_code([config])
    settings = without_unused_additions(config.settings())
    setup = {"data": request.dataset.fingerprint, "settings": settings} | code_setup(code)
    return Work(
        kind="train",
        name=request.name(config.method.name.rpartition(":")[2], setup),
        setup=setup,
        example=config,
        largest=lambda: [config],
        runs=1,
        kept_models=1,
        code=code,
        tags={"raygge.role": "run", "raygge.selection": selection_rule([], config.settings())},
        in_process=options.workers == 1 and options.address is None,
    )


class _One:
    def __init__(self, session: Session) -> None:
        self._runs = SeedRuns(session.directory, None, session.request.dataset)
        config = session.work.example
        (self.run,) = self._runs.want(session.work.name, config.settings(), [config.seed])
        if self.run.state == "failed":  # asked for again, perhaps with more memory
            self._runs.retry(self.run)

    @property
    def has_work(self) -> bool:
        return self._runs.has_work

    def next_run(self) -> Run | None:
        return self._runs.next_run()

    def update(self, run: Run) -> None:
        self._runs.update(run)

    def entries(self) -> list[Entry]:
        return self._runs.entries()

    def changed(self, run: Run) -> list[Entry]:
        return [entry_of(run)]

    def keys_to_keep(self) -> set[str]:
        return {self.run.key}


def _blame(
    error: InputError, file: Path | None, from_file: Settings, overrides: Mapping[str, Any]
) -> InputError:
    """Name the file, if the error is about a setting that only it gives."""
    paths = from_file.keys() - overrides.keys()
    return blame(error, file) if isinstance(error, SettingError) and error.path in paths else error
