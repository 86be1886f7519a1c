"""Draws where a model looked."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from raygge.data.importing.images import open_rgb
from raygge.errors import InputError
from raygge.files import atomic, named_output

_SIDE = 640
_OUTLINED = 3
_DARKEST = 0.3


def draw_attention(
    path: Path,
    image: Path | None,
    boxes: np.ndarray,
    weights: np.ndarray,
    inputs: Iterable[Path] = (),
) -> None:
    """Dim `image`, or a blank page, away from the attended `boxes`, and label the strongest."""
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"cannot draw into {path}. End its name with .png or .jpg.")
    target = named_output("--draw", path, [*inputs, image] if image else inputs)
    canvas = open_rgb(image) if image else Image.new("RGB", (_SIDE, _SIDE), "white")
    if isinstance(canvas, str):
        raise InputError(f"{image}: {canvas}.")
    canvas = ImageOps.contain(canvas, (_SIDE, _SIDE))
    corners = (boxes.clip(0, 1) * np.tile(canvas.size, 2)).round().astype(int)

    light = np.zeros((canvas.height, canvas.width, 1))
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        light[top:bottom, left:right] += weight
    light = _DARKEST + (1 - _DARKEST) * light / (light.max() or 1)
    canvas = Image.fromarray((np.asarray(canvas) * light).round().astype(np.uint8))

    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(16)
    for region in weights.argsort()[-_OUTLINED:]:
        (left, right), (top, bottom) = sorted(corners[region, ::2]), sorted(corners[region, 1::2])
        pen.rectangle((left, top, right, bottom), outline="red", width=2)
        label = f"{weights[region]:.2f}"
        pen.text((left + 5, top + 3), label, "white", font, stroke_width=2, stroke_fill="black")
    with atomic(target) as partial:
        canvas.save(partial, kind)
