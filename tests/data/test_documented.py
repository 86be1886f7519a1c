"""Each import in docs/datasets.md runs as it is written, on small files in the dataset's form."""

import glob
import json
import re
import shlex
from pathlib import Path

import pytest

from raygge.data.dataset import Dataset
from tests.commands import raygge_here, result_here
from tests.data.samples import (
    coco_instances,
    download_vqa,
    labels_of,
    pictures,
    png,
    tsv_row,
    write_arrow,
    write_parquet,
    zipped,
)
from tests.support import ROOT

transformers = pytest.importorskip("transformers", reason="needs the images extra")

PAGE = (ROOT / "docs" / "datasets.md").read_text("utf-8").replace("\\\n", "")
IMPORTS = {
    line.rpartition("datasets/")[2]: line for line in re.findall("(?m)^ *(raygge data .*)", PAGE)
}
TRAIN, VAL, TEST = range(1, 31), range(31, 35), range(41, 45)
QUESTION = "What is on the desk?"


def words(line):
    return [path for word in shlex.split(line)[1:] for path in sorted(glob.glob(word)) or [word]]


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def write_images(pattern):
    for number in (*TRAIN, *VAL, *TEST):
        write(pattern.format(number), png(number))


def best(n):
    return ("Two", "coat_rack")[n % 2]


def ten(n):
    return [best(n)] * 8 + [best(n + 1)] * 2


def vqa_cp_boxes():
    download_vqa()
    boxes = {}
    for name, numbers in {"train": TRAIN, "val": range(31, 61)}.items():
        instances = coco_instances({n: [("dog", 0, 0, n, n)] for n in numbers})
        boxes[f"annotations/instances_{name}2014.json"] = json.dumps(instances)
    write("annotations_trainval2014.zip", zipped(boxes))


def gqa_ood():
    def records(numbers):
        return {
            f"{n:08}": {"imageId": f"n{n}", "question": QUESTION, "answer": best(n)}
            | {"fullAnswer": "It is.", "annotations": {"answer": {}, "question": {"4": "12"}}}
            | {"groups": {"global": None, "local": "14-desk_on,s" if n % 3 else None}}
            | {"types": {"structural": "query", "semantic": "rel", "detailed": "relS"}}
            for n in numbers
        }

    write("train_balanced_questions.json", records(TRAIN))
    write("ood_val_tail.json", records(VAL))
    for name, numbers in {"all": TEST, "head": TEST[:3], "tail": TEST[3:]}.items():
        write(f"ood_testdev_{name}.json", records(numbers))
    write_images("images/n{}.jpg")


def ok_vqa():
    def annotation(n):
        answers = [
            {"answer_id": k, "raw_answer": f"{a}s", "answer_confidence": "yes", "answer": a}
            for k, a in enumerate(ten(n), start=1)
        ]
        return {"answers": answers, "answer_type": "other", "question_type": "one", "confidence": 3}

    for name, numbers in {"train": TRAIN, "val": TEST}.items():
        ids = [{"image_id": n, "question_id": 10 * n + 5} for n in numbers]
        parts = {
            "questions": [own | {"question": QUESTION} for own in ids],
            "annotations": [own | annotation(own["image_id"]) for own in ids],
        }
        for part, records in parts.items():
            file = f"{'OpenEnded_' * (part == 'questions')}mscoco_{name}2014_{part}.json"
            content = {"question_types": {"one": "Vehicles and Transportation"}, part: records}
            write(f"{file}.zip", zipped({file: json.dumps(content)}))
    write_images("coco/train2014/COCO_train2014_{:012}.jpg")


def a_okvqa():
    for name, numbers in {"train": TRAIN, "val": TEST}.items():
        records = [
            {"split": name, "image_id": n, "question_id": f"22Mex{n}", "question": QUESTION}
            | {"choices": ["pen", best(n)], "correct_choice_idx": 1, "direct_answers": ten(n)}
            | {"difficult_direct_answer": False, "rationales": ["It is there."]}
            for n in numbers
        ]
        write(f"aokvqa_v1p0_{name}.json", records)
    write_images("coco/train2017/{:012}.jpg")


def textvqa():
    for name, numbers in {"train": TRAIN, "val": TEST}.items():
        records = [
            {"question": QUESTION, "image_id": f"00c9{n:012x}", "image_classes": ["Desk"]}
            | {"image_width": 8, "answers": ten(n), "question_id": n - 1, "set_name": name}
            for n in numbers
        ]
        write(f"TextVQA_0.5.1_{name}.json", {"dataset_type": name, "data": records})
    write_images("train_images/00c9{:012x}.jpg")


def vizwiz():
    for name, numbers in {"train": TRAIN, "val": TEST}.items():
        records = [
            {"image": f"VizWiz_{name}_{n:08}.jpg", "question": QUESTION, "answerable": 1}
            | {"answers": [{"answer_confidence": "yes", "answer": a} for a in ten(n)]}
            for n in numbers
        ]
        write(f"Annotations/{name}.json", records)
        write_images(f"vizwiz/{name}/VizWiz_{name}_{{:08}}.jpg")


def daquar():
    for name, numbers in {"train": TRAIN, "test": TEST}.items():
        answers = ("table, chair", "coat_rack")
        lines = (
            f"what is left in the image{n} of this image{n} ?\n{answers[n % 2]}\n" for n in numbers
        )
        write(f"qa.894.raw.{name}.txt", "".join(lines))
    write_images("nyu_depth_images/image{}.png")


def pathvqa():
    for name, numbers in {"train": TRAIN, "validation": VAL, "test": TEST}.items():
        records = [
            {"image": {"bytes": png(n), "path": None}, "question": QUESTION, "answer": best(n)}
            for n in numbers
        ]
        write_parquet(Path(f"path-vqa/data/{name}-00000-of-00001-f2d0.parquet"), records)


def saved():
    for name, numbers in {"train": TRAIN, "test": TEST}.items():
        records = [
            {
                "image": {"bytes": png(n), "path": f"{n}.png"},
                "prompt": QUESTION,
                "responses": ten(n),
            }
            for n in numbers
        ]
        write_arrow(Path(f"saved/{name}/data-00000-of-00001.arrow"), records)
    write("saved/dataset_dict.json", {"splits": ["train", "test"]})


def lxmert():
    for name, numbers in {"train": TRAIN, "nominival": VAL, "minival": TEST}.items():
        records = [
            {"img_id": f"COCO_val2014_{n:012}", "question_id": n, "sent": QUESTION}
            | {"label": {best(n): 1, best(n + 1): 0.6}, "question_type": "what is"}
            for n in numbers
        ]
        write(f"{name}.json", records)
    for name, numbers in {"train": TRAIN, "val": [*VAL, *TEST]}.items():
        rows = "".join(tsv_row(picture, lxmert=True) + "\n" for picture in pictures(numbers))
        write(f"{name}2014_obj36.zip", zipped({f"{name}2014_obj36.tsv": rows}))
    write("objects_vocab.txt", "yolk\ngoal\n")


ONE, SOFT = {"coat rack": 1}, {"coat rack": 1, "2": 0.6}
# For each dataset: its files, its sizes apart from test's, and its first test id and scores.
DATASETS = {
    "gqa-ood": (gqa_ood, {"dev": 4, "test/head": 3, "test/tail": 1}, "00000041", ONE),
    "ok-vqa": (ok_vqa, {}, "415", SOFT),
    "a-okvqa": (a_okvqa, {}, "22Mex41", SOFT),
    "textvqa": (textvqa, {}, "40", SOFT),
    "vizwiz": (vizwiz, {}, "31", SOFT),
    "daquar": (daquar, {}, "31", ONE),
    "pathvqa": (pathvqa, {"train": 30, "val": 4}, "31", ONE),
    "saved": (saved, {}, "31", SOFT),
    "lxmert": (lxmert, {"train": 31}, "41", SOFT),
}


@pytest.fixture(autouse=True)
def _beside_a_small_image_model(tmp_path, monkeypatch):
    """A folder with the default model's name is loaded in its place."""
    monkeypatch.chdir(tmp_path)
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    config = transformers.ViTConfig(hidden_size=4, patch_size=32, **sizes)
    transformers.ViTModel(config).save_pretrained("facebook/dinov2-small")


def test_every_import_on_the_page_is_tested():
    assert IMPORTS.keys() == {"vqa-cp-v2", "vqa-cp-boxes", *DATASETS}


@pytest.mark.parametrize("name", DATASETS)
def test_the_line_imports_the_dataset(name):
    make, sizes, first_id, scores = DATASETS[name]
    make()
    raygge_here(*words(IMPORTS[name]))
    dataset = Dataset(Path("datasets", name))
    assert dataset.sizes == {"train": 27, "val": 3, "test": 4} | sizes
    assert (dataset.questions("test")[0].id, labels_of(dataset)[0]) == (first_id, scores)
    assert not re.search(r"\d", "".join(dataset.vocabulary.words))
    assert len(dataset.images.offsets) - 1 == len(dataset.image_ids) >= 34


def test_vqas_downloads_and_a_list_of_ids_rebuild_vqa_cp():
    download_vqa()
    raygge_here(*words(IMPORTS["vqa-cp-v2"]))
    dataset = Dataset(Path("datasets/vqa-cp-v2"))
    listed = json.loads(Path("qid2type_cpv2.json").read_text())
    assert {question.id for question in dataset.questions("test")} == listed.keys()


def test_cocos_boxes_lead_to_a_sweep():
    vqa_cp_boxes()
    raygge_here(*words(IMPORTS["vqa-cp-boxes"]))
    dataset = Dataset(Path("datasets/vqa-cp-boxes"))
    assert (dataset.sizes["test"], set(dataset.region_classes())) == (40, {"dog"})
    (line,) = re.findall("raygge tune .*", PAGE)
    result = result_here(*words(line), "--trials", 1, "--seeds", 1, "--set", "train.epochs=1")
    assert [trial["state"] for trial in result["trials"]] == ["complete"]
    assert {"dev/accuracy", "test/accuracy"} <= result["results"][0]["metrics"].keys()
