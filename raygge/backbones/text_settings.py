"""What a backbone's settings say about its text encoder."""

from typing import NamedTuple, Self

from pydantic import BaseModel

from raygge.backbones.pinned import Pinned

BUILT_IN = ("gru", "vgqe")
PRETRAINED_RATE = 2e-5


class TextSettings(NamedTuple):
    text_encoder: str = "gru"
    text_revision: str | None = None
    text_learning_rate: float | None = None
    freeze_text: bool = False
    text_dropout: bool = True

    @classmethod
    def of(cls, config: BaseModel) -> Self:
        """A user's backbone that declares one of these names itself keeps it for its own use."""
        outside = (own for own in type(config).__mro__ if not own.__module__.startswith("raygge."))
        theirs = {name for own in outside for name in getattr(own, "__annotations__", ())}
        return cls(**{name: getattr(config, name) for name in TEXT_FIELDS - theirs})

    @property
    def model(self) -> Pinned | None:
        """The Hugging Face model, if the encoder is one."""
        is_built_in = self.text_encoder in BUILT_IN
        return None if is_built_in else Pinned(self.text_encoder, self.text_revision)


TEXT_FIELDS = frozenset(TextSettings._fields)
