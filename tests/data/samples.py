"""Small generated inputs, and the commands run in this process."""

import base64
import io
import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.importing.questions import read_questions
from raygge.data.records import Question
from raygge.errors import InputError
from raygge.options import ImportOptions

DEFAULTS = ImportOptions(out=Path())
_KINDS = (
    ("is the", "Is the dog wet?", "yes/no", ("yes", "no")),
    ("is this", "Is this a café, or a bar?", "yes/no", ("no", "yes")),
    ("how many", "How many dogs are there?", "number", ("2", "3")),
    ("what color is the", 'What color is the "car"?', "other", ("red", "none")),
)


def question(number, *, image=None, text="What is it?", kind="what", answer="cat"):
    image = str(number if image is None else image)
    return Question(str(number), image, text, kind, "other", (answer,), answer)


def single_answer_records(images):
    records = []
    for image in images:
        for number, (kind, text, answer_type, answers) in enumerate(_KINDS):
            records.append(
                {
                    "question_id": image * 1000 + number,
                    "image_id": image,
                    "question": text,
                    "answer": answers[image % 3 == 0],
                    "question_type": kind,
                    "answer_type": answer_type,
                }
            )
    return records


def vqa_records(images):
    """Questions, and their annotations in another order."""
    questions, annotations = [], []
    for record in single_answer_records(images):
        text, answer = record.pop("question"), record.pop("answer")
        questions.append({key: record[key] for key in ("question_id", "image_id")})
        questions[-1]["question"] = text
        answers = [
            {"answer": given, "answer_confidence": "yes", "answer_id": number}
            for number, given in enumerate([answer] * 8 + ["Two", "yes"], start=1)
        ]
        annotations.append({**record, "multiple_choice_answer": answer, "answers": answers})
    return questions, annotations[::-1]


def write_json(path, value):
    path.write_text(json.dumps(value), encoding="utf-8")
    return path


class Picture(NamedTuple):
    id: int
    width: int
    height: int
    features: np.ndarray
    boxes: np.ndarray  # pixels

    @property
    def fractions(self):
        return self.boxes / np.array([self.width, self.height] * 2, np.float32)


def pictures(ids, counts=(5,), size=12, seed=0):
    made = []
    for position, image in enumerate(ids):
        random, count = np.random.RandomState([seed, image]), counts[position % len(counts)]
        width, height = 640 - image, 300 + image
        corners = np.sort(random.uniform(0, 1, (count, 2, 2)), axis=1).reshape(count, 4)
        corners[0] = 0, 0, 1, 1
        boxes = (corners * [width, height, width, height]).astype(np.float32)
        features = random.exponential(1, (count, size)).astype(np.float32)
        made.append(Picture(image, width, height, features, boxes))
    return made


def tsv_row(picture, lxmert=False):
    count = len(picture.features)
    arrays = [count, _base64(picture.boxes), _base64(picture.features)]
    if not lxmert:
        return "\t".join(map(str, [picture.id, picture.width, picture.height, *arrays]))
    labels = [_base64(np.zeros(count, dtype)) for dtype in (np.int64, np.float32)] * 2
    name = f"COCO_train2014_{picture.id:012}"
    return "\t".join(map(str, [name, picture.height, picture.width, *labels, *arrays]))


def coco_instances(images):
    """Return COCO's form of `{id: [(class, x, y, width, height)]}`, on images of 200 x 100."""
    names = sorted({box[0] for boxes in images.values() for box in boxes})
    objects = [(image, name, box) for image, boxes in images.items() for name, *box in boxes]
    return {
        "info": {"year": 2014},
        "images": [
            {"file_name": f"COCO_val2014_{n:012}.jpg", "height": 100, "width": 200, "id": n}
            for n in images
        ],
        "annotations": [
            {"segmentation": [[1.5, 2, 3, 4, 5, 6]], "iscrowd": 0, "image_id": image, "bbox": box}
            | {"category_id": 3 * names.index(name) + 1, "id": n}
            for n, (image, name, box) in enumerate(objects)
        ],
        "categories": [{"id": 3 * n + 1, "name": name} for n, name in enumerate(names)],
    }


def png(seed):
    """Return the bytes of a small picture of noise."""
    from PIL import Image

    noise = np.random.RandomState(seed).randint(256, size=(8, 8, 3), dtype=np.uint8)
    Image.fromarray(noise).save(stream := io.BytesIO(), "png")
    return stream.getvalue()


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def write_parquet(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(records), path)
    return path


def write_arrow(path, records, opener=pa.ipc.new_stream):
    """The stream form is what `save_to_disk` writes, and the file form is Feather."""
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.Table.from_pylist(records)
    with opener(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return path


def write_tsv(path, made, lxmert=False):
    path.write_bytes("".join(tsv_row(picture, lxmert) + "\r\n" for picture in made).encode())
    return path


def _base64(array):
    return base64.b64encode(array.tobytes()).decode()


def flags(**options):
    """One file that is given as both train and test is meant to overlap."""
    if "train" in options and options["train"] == options.get("test"):
        options = {"allow_overlap": True} | options
    arguments = []
    for name, value in options.items():
        values = [] if value is True else value if isinstance(value, list) else [value]
        arguments += [f"--{name.replace('_', '-')}", *map(str, values)]
    return arguments


def read(*paths, field=(), keep=()):
    options = replace(DEFAULTS, field=tuple(field), keep=tuple(keep))
    return read_questions(options, {"given": paths}).splits["test/given"]


def asked(answers, key="answer", first=1):
    """Return a record for each of `answers`, each about an image of its own."""
    return [
        {"question_id": n, "image_id": f"pic{n}", "question": "What shade is it?", key: answer}
        for n, answer in enumerate(answers, first)
    ]


def import_whole(file, **options):
    """Import one file as both train and test, with every answer and no validation."""
    options = {"train": file, "test": file, "val_fraction": 0, "min_answer_count": 1} | options
    return import_data(file.with_name(f"{file.name}-dataset"), overwrite=True, **options)


def labels_of(dataset, split="test"):
    """Return the score of each answer that has one, for each question."""
    answers = dataset.vocabulary.answers
    return [{answers[n]: row[n] for n in np.flatnonzero(row)} for row in dense(dataset, split)]


def import_data(out, **options):
    assert run(["data", "import", *flags(out=out, **options)]) == 0
    return Dataset(out)


def refusal(capsys, out, **options):
    """The message of an import that must fail as bad input, and make no dataset."""
    capsys.readouterr()
    assert run(["data", "import", *flags(out=out, **options)]) == 2
    assert not (out / "dataset.h5").exists()
    captured = capsys.readouterr()
    assert captured.out == ""
    return captured.err.partition("Error: ")[2]


def dense(dataset, split):
    labels, size = dataset.split(split).labels, dataset.sizes[split]
    return labels.sum_by(np.arange(size), (size, len(dataset.vocabulary.answers)))


def regions_of(dataset, image):
    """The stored features and boxes of one image."""
    row, images = dataset.image_ids.index(str(image)), dataset.images
    rows = slice(*images.offsets[row : row + 2])
    return images.features[rows], None if images.boxes is None else images.boxes[rows]


def damaged(content, count=60):
    """Seeded copies that are cut short, have lost a stretch, or have a byte changed."""
    random = np.random.RandomState(0)
    for number in range(count):
        at, length = random.randint(len(content)), random.randint(1, 9)
        yield (
            content[:at],
            content[:at] + content[at + length :],
            content[:at] + random.bytes(1) + content[at + 1 :],
        )[number % 3]


def refusals_of_damage(content, folder):
    """Check that each damaged copy gives whole questions or a message, and count the messages."""
    refused = 0
    for variant in damaged(content):
        (folder / "file").write_bytes(variant)
        try:
            assert all(q.id and q.text and q.image for q in read(folder / "file"))
        except InputError:
            refused += 1
    return refused


def download_vqa():
    """Write small files under the names of the downloads that rebuild VQA-CP v2."""
    for name, numbers in {"Train": range(1, 31), "Val": range(31, 61)}.items():
        for part, records in zip(("Questions", "Annotations"), vqa_records(numbers), strict=True):
            content = {f"v2_{part}.json": json.dumps({part.lower(): records})}
            Path(f"v2_{part}_{name}_mscoco.zip").write_bytes(zipped(content))
        rows = "".join(tsv_row(picture, lxmert=True) + "\n" for picture in pictures(numbers))
        Path(f"{name.lower()}2014_obj36.zip").write_bytes(zipped({f"{name}.tsv": rows}))
    ids = {1000 * n + 2: "number" for n in range(21, 61)}
    Path("qid2type_cpv2.json").write_text(json.dumps(ids))
    Path("glove.6B.zip").write_bytes(zipped({"glove.6B.300d.txt": "what" + " 0.5" * 300}))
