"""`raygge predict`: a model's answers to a whole split, or to one question about one image."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from raygge.commands.evaluate import open_for
from raygge.data.importing.values import ImageIndex
from raygge.data.result_files import holds_results, result_entries
from raygge.data.store import FILE_NAME
from raygge.errors import InputError, some
from raygge.files import atomic, named_output, write_json
from raygge.options import PredictOptions
from raygge.results import layout
from raygge.training.trained_model import Picture, TrainedModel

log = logging.getLogger(__name__)

_RESULT_FILE = "results.json"
_DRAWING_SIDE = 640
_OUTLINED_REGIONS = 3
_DARKEST = 0.3


def predict(checkpoint: Path, options: PredictOptions) -> dict[str, Any]:
    """Answer the question or the split that `options` names, and return what `--json` prints."""
    model = TrainedModel(checkpoint, options.code)
    inputs = _input_files(checkpoint, options)
    if options.question is None:
        return _answer_split(model, options, inputs)
    return _answer_question(model, options.question, options, inputs)


def _input_files(checkpoint: Path, options: PredictOptions) -> list[Path]:
    """Return the files that the flags name, which no output may replace."""
    names = [*options.code, *(name.rpartition(":")[0] for name in options.code)]
    if options.data:
        names += [options.data, f"{options.data}/{FILE_NAME}"]
    models = [checkpoint, checkpoint / layout.BEST_MODEL, checkpoint / layout.MODEL]
    return models + [Path(name).expanduser() for name in names if name]


def _answer_split(
    model: TrainedModel, options: PredictOptions, inputs: Sequence[Path]
) -> dict[str, Any]:
    dataset = model.as_tested(open_for(model, options.data))
    path = _result_file(options.out or Path(), [*inputs, *dataset.paths()])
    answers = model.answers(dataset, options.split)
    entries = result_entries(dataset, options.split, answers, options.format)
    write_json(path.resolve(), entries)
    return {"file": str(path.absolute()), "questions": len(entries)}


def _result_file(out: Path, inputs: Sequence[Path]) -> Path:
    """Return where to write. A file that --out does not name must be an earlier result file."""
    is_named = not out.is_dir() and bool(out.suffix or out.exists())
    path = out if is_named else out / _RESULT_FILE
    if named_output("--out", path, inputs).exists() and not (is_named or holds_results(path)):
        raise InputError(
            f"{path.absolute()} is not a file of answers. Choose another --out, or name this file "
            "with --out to replace it."
        )
    return path


def _answer_question(
    model: TrainedModel, question: str, options: PredictOptions, inputs: Sequence[Path]
) -> dict[str, Any]:
    file = Path(options.image) if options.image and Path(options.image).is_file() else None
    picture = _picture(model, file, options) if model.needs_images else None
    reply = model.ask(question, picture, options.top)
    if reply.unknown_words:
        log.info(f"Note: the model does not know {some(reply.unknown_words)}.")
    boxes = picture.boxes if picture else None
    if options.draw:
        if reply.attention is None:
            raise InputError("there is nothing for --draw to show: this model has no attention.")
        if boxes is None:
            raise InputError("there is nothing for --draw to show: there are no boxes.")
        _draw_attention(options.draw, file, boxes, reply.attention, inputs)
    return {
        "answers": [{"answer": text, "score": score} for text, score in reply.answers],
        "attention": None if reply.attention is None else reply.attention.tolist(),
        "boxes": None if boxes is None else boxes.tolist(),
        "classes": picture.classes if picture else None,
        "drawing": str(options.draw.absolute()) if options.draw else None,
    }


def _picture(model: TrainedModel, file: Path | None, options: PredictOptions) -> Picture:
    """Return the features of `--image`, extracted from its `file` or else found in `--data`."""
    image, data = options.image, options.data
    if image is None:
        raise InputError("this model needs --image: a file, or the id of an image in --data.")
    if file and (options.image_model or model.data.image_model or data is None):
        return model.look_at(file, options.image_model)
    if data is None and model.data.image_model:
        raise InputError(f"there is no image file at {image}. For an image's id, add --data.")
    # A file stands for the stored features of the image with its name.
    dataset = open_for(model, data)
    rows = ImageIndex((name, row) for row, name in enumerate(dataset.image_ids)).find(image)
    if len(rows) != 1:
        raise InputError(
            f"{image} names {'several images' if rows else 'no image'} of the dataset, whose ids "
            f"are {some(dataset.image_ids)}."
        )
    images = dataset.images
    assert images
    regions = slice(*images.offsets[rows[0] : rows[0] + 2])
    boxes, classes = images.boxes, dataset.region_classes()
    return Picture(
        images.features[regions],
        None if boxes is None else boxes[regions],
        None if classes is None else classes[regions].tolist(),
    )


def _draw_attention(
    path: Path, image: Path | None, boxes: np.ndarray, weights: np.ndarray, inputs: Sequence[Path]
) -> None:
    """Dim `image`, or a blank page, away from the attended `boxes`, and label the strongest."""
    from raygge.data.importing.images import open_rgb  # loads the importer

    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"cannot draw into {path}. End its name with .png or .jpg.")
    target = named_output("--draw", path, [*inputs, image] if image else inputs)
    size = (_DRAWING_SIDE, _DRAWING_SIDE)
    canvas = open_rgb(image) if image else Image.new("RGB", size, "white")
    if isinstance(canvas, str):
        raise InputError(f"{image}: {canvas}.")
    canvas = ImageOps.contain(canvas, size)
    corners = (boxes.clip(0, 1) * np.tile(canvas.size, 2)).round().astype(int)

    light = np.zeros((canvas.height, canvas.width, 1))
    for (left, top, right, bottom), weight in zip(corners, weights, strict=True):
        light[top:bottom, left:right] += weight
    light = _DARKEST + (1 - _DARKEST) * light / (light.max() or 1)
    canvas = Image.fromarray((np.asarray(canvas) * light).round().astype(np.uint8))

    pen, font = ImageDraw.Draw(canvas), ImageFont.load_default(16)
    for region in weights.argsort()[-_OUTLINED_REGIONS:]:
        (left, right), (top, bottom) = sorted(corners[region, ::2]), sorted(corners[region, 1::2])
        pen.rectangle((left, top, right, bottom), outline="red", width=2)
        label = f"{weights[region]:.2f}"
        pen.text((left + 5, top + 3), label, "white", font, stroke_width=2, stroke_fill="black")
    with atomic(target) as partial:
        canvas.save(partial, kind)
