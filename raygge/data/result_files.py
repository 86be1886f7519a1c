"""A model's answers in the formats that the scorers of VQA, GQA and VizWiz read."""

import json
import logging
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raygge.data.dataset import Dataset
from raygge.errors import some

log = logging.getLogger(__name__)


# These are the keys of the question and of the answer in each format.
_KEYS = {
    "vqa": ("question_id", "answer"),
    "gqa": ("questionId", "prediction"),
    "vizwiz": ("image", "answer"),
}


def result_entries(
    dataset: Dataset,
    split: str,
    answers: Sequence[str],
    form: str | None,
) -> list[dict[str, Any]]:
    """Return an entry for each question. With no `form`, it is VQA's with the data's kind of id."""
    questions, written = dataset.questions(split), dataset.written(split)
    ids: list[Any] = [question.id for question in questions]
    if form == "vizwiz":
        names = written.images if written else {}
        ids = [names.get(question.image, question.image) for question in questions]
        if written is None:
            log.warning("this dataset lacks its images' file names. Importing it again adds them.")
        if repeated := [image for image, count in Counter(ids).items() if count > 1]:
            log.warning(f"VizWiz's scorer takes one question for each image: {some(repeated)}.")
    elif form == "vqa" or (form is None and not (written and written.text_ids)):
        # VQA's scorer compares ids as numbers, which cannot have leading zeros.
        are_numbers = all(re.fullmatch("0|[1-9][0-9]*", text) for text in ids)
        ids = [int(text) for text in ids] if are_numbers else ids
    keys = _KEYS[form or "vqa"]
    return [dict(zip(keys, pair, strict=True)) for pair in zip(ids, answers, strict=True)]


def holds_results(path: Path) -> bool:
    """Return whether the file is a list of answers in one of these formats."""
    try:
        entries = json.loads(path.read_bytes())
    except ValueError:
        return False
    return isinstance(entries, list) and any(
        all(isinstance(entry, dict) and entry.keys() == set(keys) for entry in entries)
        for keys in _KEYS.values()
    )
