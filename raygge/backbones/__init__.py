"""Networks from inputs to logits. They hold no losses."""

from raygge.backbones.base import Backbone, BackboneFactory, Output
from raygge.config import lookup

__all__ = ["BACKBONES", "Backbone", "BackboneFactory", "Output", "backbone_class"]

BACKBONES = {
    "updn": "raygge.backbones.updn:UpDn",
    "smrl": "raygge.backbones.smrl:SMRL",
    "ban": "raygge.backbones.ban:BAN",
    "vision_only": "raygge.backbones.vision_only:VisionOnly",
    "lxmert": "raygge.backbones.lxmert:LXMERT",
}


def backbone_class(name: object) -> type[Backbone]:
    return lookup("backbone", name, BACKBONES, Backbone)
