"""Times `raygge data import` on generated files of VQA v2's size, and on a tenth of each.

    python benchmarks/import_data.py [text] [features]

`text` rebuilds VQA-CP v2's split from four zips and a list of ids. `features` reads 36 x 2048 TSV
rows, and needs 7 GB in the temporary folder. The exit status is 1 if a target is missed. Peak
memory is all that was resident, so it is an upper bound on private memory.
"""

import argparse
import base64
import io
import json
import os
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

QUESTIONS = {"train": 443_757, "val": 214_354}
TEST_QUESTIONS = 219_928
IMAGES = 10_000
GROWTH_LIMIT = 12  # for ten times the input


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def write_text(folder: Path, divisor: int) -> list[object]:
    random = np.random.RandomState(0)
    files, ids = [], range(0)
    for name, size in QUESTIONS.items():
        ids = range(ids.stop, ids.stop + size // divisor)
        for kind, make in (("questions", _questions), ("annotations", _annotations)):
            files.append(folder / f"{name}_{kind}.zip")
            with (
                zipfile.ZipFile(files[-1], "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
                io.TextIOWrapper(archive.open(f"{name}_{kind}.json", "w"), "ascii") as stream,
            ):
                stream.write(f'{{"data_subtype": "{name}2014", "{kind}": [')
                for position, record in enumerate(make(ids, random)):
                    stream.write(", " * bool(position) + json.dumps(record))
                stream.write("]}")
    chosen = random.permutation(ids.stop)[: TEST_QUESTIONS // divisor].tolist()
    listed = {_ids(number)["question_id"]: "other" for number in chosen}
    (folder / "test_ids.json").write_text(json.dumps(listed))
    return ["--train", *files, "--test-ids", folder / "test_ids.json"]


def _ids(number: int) -> dict[str, int]:
    image = number * 3 // 16  # VQA v2 has 5.3 questions for each image
    return {"image_id": image, "question_id": image * 1000 + number % 16}


def _questions(numbers: range, random: np.random.RandomState) -> Iterator[dict[str, Any]]:
    for number in numbers:
        words = " ".join(f"w{word}" for word in random.zipf(1.2, 2 + number % 7) % 20_000)
        yield {**_ids(number), "question": f"Type t{number % 65} {words}?"}


def _annotations(numbers: range, random: np.random.RandomState) -> Iterator[dict[str, Any]]:
    for number in numbers:
        # A long tail of answers, on which about two annotators in three agree.
        best, *others = (f"answer {rank}" for rank in random.zipf(1.3, 4) % 200_000)
        yield {
            **_ids(number),
            "question_type": f"type t{number % 65}",
            "answer_type": ("yes/no", "number", "other")[number % 3],
            "multiple_choice_answer": best,
            "answers": [
                {"answer": answer, "answer_confidence": "yes", "answer_id": annotator}
                for annotator, answer in enumerate([best] * 7 + others, start=1)
            ],
        }


def write_features(folder: Path, divisor: int) -> list[object]:
    random = np.random.RandomState(0)
    features = random.exponential(1, (36, 2048)).astype(np.float32)
    boxes = base64.b64encode(random.uniform(0, 400, (36, 4)).astype(np.float32).tobytes())
    images = range(IMAGES // divisor)
    with (folder / "features.tsv").open("wb") as stream:
        for image in random.permutation(images).tolist():
            row = base64.b64encode((features + np.float32(image)).tobytes())
            stream.write(b"%d\t640\t480\t36\t%s\t%s\r\n" % (image, boxes, row))
    questions = folder / "questions.json"
    records = [{"image_id": image, "question": "Is it?", "answer": "yes"} for image in images]
    questions.write_text(json.dumps(records))
    splits = ["--train", questions, "--test", questions, "--allow-overlap"]
    return [*splits, "--features", folder / "features.tsv"]


def measure(name: str, write: Callable[[Path, int], list[object]], divisor: int) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        flags = [*write(Path(folder), divisor), "--out", Path(folder, "out"), "--json"]
        given = sum(path.stat().st_size for path in Path(folder).iterdir())
        with open(Path(folder, "summary"), "w+") as output, tempfile.TemporaryFile("w+") as errors:
            start = time.perf_counter()
            command = [sys.executable, "-m", "raygge", "data", "import", *map(str, flags)]
            process = subprocess.Popen(command, stdout=output, stderr=errors)
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - start
            output.seek(0)
            errors.seek(0)
            if status:
                sys.exit(errors.read())
            questions = sum(split["questions"] for split in json.load(output)["splits"].values())
        stored = Path(folder, "out", "dataset.h5").stat().st_size
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    cost = Cost(wall, usage.ru_utime + usage.ru_stime, peak / 1e9)
    print(
        f"{name}: {questions:,} questions, {given / 1e6:,.0f} MB in, {stored / 1e6:,.0f} MB out: "
        f"{cost.wall:.1f} s wall, {cost.cpu:.1f} s CPU, {cost.gigabytes:.2f} GB peak",
        flush=True,
    )
    return cost


def main() -> int:
    # How to make the input, then the most seconds and gigabytes allowed.
    cases = {"text": (write_text, 180, 4), "features": (write_features, np.inf, 1)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="{text,features}")
    names = parser.parse_args().cases or list(cases)
    if not cases.keys() >= set(names):
        parser.error("choose text, features or both")
    missed = False
    for name in names:
        write, seconds, gigabytes = cases[name]
        tenth, full = measure(name, write, 10), measure(name, write, 1)
        growth = full.cpu / tenth.cpu
        met = full.wall < seconds and full.gigabytes < gigabytes and growth <= GROWTH_LIMIT
        verdict = "met" if met else "MISSED"
        print(f"{name}: ten times the input takes {growth:.1f} times the CPU. Targets {verdict}.")
        missed |= not met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
