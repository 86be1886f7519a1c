"""`raygge predict`."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from raygge.cli import tables
from raygge.cli.terminal import Data, Json, console, print_json
from raygge.errors import InputError, some
from raygge.files import write_json
from raygge.options import Code

if TYPE_CHECKING:
    from raygge.training.trained_model import Picture, TrainedModel

log = logging.getLogger(__name__)

_RESULT_FILE = "results.json"


def predict(
    checkpoint: Path,
    /,
    *,
    data: Data = None,
    split: str = "test",
    out: Path | None = None,
    format: Literal["vqa", "gqa", "vizwiz"] | None = None,
    question: str | None = None,
    image: str | None = None,
    top: int = 5,
    draw: Path | None = None,
    image_model: str | None = None,
    code: Code = (),
    as_json: Json = False,
) -> None:
    """Write the official result file for a split, or answer one question about one image.

    Args:
        checkpoint: A .safetensors file, or the folder of a run or of a sweep.
        split: The questions to answer: train, val, dev, test or test/NAME.
        out: The result file, or a folder for it. The default is results.json.
        format: The benchmark whose scorer will read the file. The default is VQA's layout, with
            the question ids as the data wrote them.
        question: Answer only this question.
        image: Its image: a file, or the id of an image in --data.
        top: How many answers to print for it.
        draw: Draw the attended regions into this .png or .jpg file.
        image_model: Where the training data's image model is now, if it has moved.
    """
    if question is None and (image or draw):
        raise InputError("--image and --draw go with --question.")
    if question is not None and (out or format):
        raise InputError(
            f"{'--out' if out else '--format'} is for a whole split. For one question, use --json."
        )
    if top < 1:
        raise InputError(f"--top must be 1 or more, not {top}.")
    from raygge.training.trained_model import TrainedModel

    model = TrainedModel(checkpoint, code)
    inputs = _inputs(checkpoint, data, code)
    if question is None:
        result = _write_results(model, data, split, format, out or Path(), inputs)
    else:
        file = Path(image) if image and Path(image).is_file() else None
        picture = _picture(model, image, file, data, image_model) if model.needs_images else None
        result = _answer(model, question, picture, top, file, draw, inputs)
    if as_json:
        print_json(result)
    elif question is None:
        console().print(f"Wrote {result['questions']:,} answers to {result['file']}")
    else:
        table = tables.new_table(["answer"], ["score"])
        for entry in result["answers"]:
            table.add_row(entry["answer"], f"{entry['score']:.3f}")
        tables.print_table(question, table)
        if draw:
            console().print(f"\nThe attended regions: {result['drawing']}")


def _inputs(checkpoint: Path, data: str | None, code: Sequence[str]) -> list[Path]:
    """Return the files that the flags name, directly or by their folder."""
    from raygge.data.store import FILE_NAME
    from raygge.results import layout

    found = [checkpoint, checkpoint / layout.BEST_MODEL, checkpoint / layout.MODEL]
    files = [*code, *(name.rpartition(":")[0] for name in code)]
    files += [data, f"{data}/{FILE_NAME}"] if data else []
    return found + [Path(name).expanduser() for name in files if name]


def _result_file(out: Path, inputs: Sequence[Path]) -> Path:
    """Return where to write. A file that --out does not name must be an earlier result file."""
    from raygge.data.result_files import holds_results
    from raygge.files import named_output

    is_named = not out.is_dir() and bool(out.suffix or out.exists())
    path = out if is_named else out / _RESULT_FILE
    if named_output("--out", path, inputs).exists() and not (is_named or holds_results(path)):
        raise InputError(
            f"{path.absolute()} is not a file of answers. Choose another --out, or name this file "
            "with --out to replace it."
        )
    return path


def _write_results(
    model: "TrainedModel",
    data: str | None,
    split: str,
    form: str | None,
    out: Path,
    inputs: Sequence[Path],
) -> dict[str, Any]:
    from raygge.commands.scoring import open_for
    from raygge.data.result_files import result_entries

    dataset = model.as_tested(open_for(model, data))
    path = _result_file(out, [*inputs, *dataset.paths()])
    entries = result_entries(dataset, split, model.answers(dataset, split), form)
    write_json(path.resolve(), entries)
    return {"file": str(path.absolute()), "questions": len(entries)}


def _picture(
    model: "TrainedModel",
    image: str | None,
    file: Path | None,
    data: str | None,
    image_model: str | None,
) -> "Picture":
    from raygge.commands.scoring import open_for
    from raygge.data.importing.values import ImageIndex
    from raygge.training.trained_model import Picture

    if image is None:
        raise InputError("this model needs --image: a file, or the id of an image in --data.")
    if file and (image_model or model.data.image_model or data is None):
        return model.look_at(file, image_model)
    if data is None and model.data.image_model:
        raise InputError(f"there is no image file at {image}. For an image's id, add --data.")
    # A file stands for the stored features of the image with its name.
    dataset = open_for(model, data)
    index = ImageIndex((name, row) for row, name in enumerate(dataset.image_ids))
    if len(rows := index.find(image)) != 1:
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


def _answer(
    model: "TrainedModel",
    question: str,
    picture: "Picture | None",
    top: int,
    file: Path | None,
    draw: Path | None,
    inputs: Sequence[Path],
) -> dict[str, Any]:
    reply = model.ask(question, picture, top)
    if reply.unknown_words:
        log.info(f"Note: the model does not know {some(reply.unknown_words)}.")
    boxes = picture.boxes if picture else None
    if draw:
        if reply.attention is None or boxes is None:
            lacking = (
                "this model has no attention" if reply.attention is None else "there are no boxes"
            )
            raise InputError(f"there is nothing for --draw to show: {lacking}.")
        from raygge.cli.drawing import draw_attention

        draw_attention(draw, file, boxes, reply.attention, inputs)
    return {
        "answers": [{"answer": text, "score": score} for text, score in reply.answers],
        "attention": None if reply.attention is None else reply.attention.tolist(),
        "boxes": None if boxes is None else boxes.tolist(),
        "classes": picture.classes if picture else None,
        "drawing": str(draw.absolute()) if draw else None,
    }
