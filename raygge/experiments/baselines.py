"""The plain models that methods are measured against."""

from raygge.config import Settings
from raygge.experiments.request import Request
from raygge.experiments.shared_settings import applicable, is_architecture
from raygge.training.config import RunConfig


def plain_method(request: Request) -> str:
    return "baseline" if request.info.regions else "question_only"


def baseline_for(
    request: Request, model: RunConfig, given: Settings, method: str | None = None
) -> RunConfig:
    """Return a run of `model`'s architecture with no debiasing.

    It takes the user's `given` settings of the backbone and of training. The rest comes from its
    own presets, and never from those of `model`'s method.
    """
    own = model.settings()
    shared = {p: value for p, value in given.items() if p.startswith(("train.", "backbone."))}
    architecture = {path: value for path, value in own.items() if is_architecture(path)}
    name = {"method.name": method or plain_method(request)}
    return request.resolve(applicable(shared, set(own)) | architecture | name)


def is_plain(request: Request, config: RunConfig) -> bool:
    return config.method.name == plain_method(request) and not config.method.inverse_supervision
