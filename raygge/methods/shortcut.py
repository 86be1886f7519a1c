"""The small classifier that learns a shortcut from one feature."""

from typing import Literal, NamedTuple

from pydantic import Field
from torch import Tensor, nn

from raygge.config import Settings
from raygge.data.info import DataInfo
from raygge.methods.base import SingleStep

ShortcutForm = Literal["mlp2", "rubi"]


class Shortcut(NamedTuple):
    logits: Tensor  # (B, C), which the head's own loss reads
    inner: Tensor  # (B, C) before the last layer of `rubi`; the logits themselves for `mlp2`


class ShortcutHead(nn.Module):
    """`mlp2` has two layers. `rubi` has three, and then one from answers to answers."""

    def __init__(self, form: ShortcutForm, in_features: int, width: int, num_answers: int) -> None:
        super().__init__()
        middle = [nn.Linear(width, width), nn.ReLU()] if form == "rubi" else []
        self.inner = nn.Sequential(
            nn.Linear(in_features, width), nn.ReLU(), *middle, nn.Linear(width, num_answers)
        )
        self.outer = nn.Linear(num_answers, num_answers) if form == "rubi" else nn.Identity()

    def forward(self, feature: Tensor) -> Shortcut:
        inner = self.inner(feature)
        return Shortcut(self.outer(inner), inner)


class WithShortcut(SingleStep):
    """A method with one loss, and with a branch that sees only the question."""

    class Config(SingleStep.Config):
        shortcut_hidden_size: int = Field(1024, ge=1)
        """Width of each branch."""

        def head(self, form: ShortcutForm, in_features: int, data: DataInfo) -> ShortcutHead:
            return ShortcutHead(form, in_features, self.shortcut_hidden_size, data.num_answers)

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return True

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"method.shortcut_hidden_size": 64}
