"""The plain models that methods are measured against."""

from raygge.config import Settings
from raygge.experiments.request import Request
from raygge.training.config import RunConfig


def plain_method(request: Request) -> str:
    return "baseline" if request.info.regions else "question_only"


def baseline_for(
    request: Request, model: RunConfig, given: Settings, method: str | None = None
) -> Settings:
    """`model`'s backbone with no debiasing, trained as the presets and the `given` settings say."""
    train = {path: value for path, value in given.items() if path.startswith("train.")}
    backbone = {p: value for p, value in model.settings().items() if p.startswith("backbone.")}
    settings = {"method.name": method or plain_method(request)} | backbone | train
    return request.resolve(settings).settings()


def is_plain(request: Request, config: RunConfig) -> bool:
    return config.method.name == plain_method(request) and not config.method.inverse_supervision
