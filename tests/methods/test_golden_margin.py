import pytest

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.records import Question
from raygge.data.store import write_store
from raygge.data.vocabulary import Vocabulary, collect_answers, collect_words
from raygge.methods import losses, rmlvqa
from tests.methods import harness as h
from tests.support import assert_golden, golden_cases

pytestmark = pytest.mark.golden


def prepare(case, name, **options):
    leaves = h.leaves(case, "z", "r", "W")
    method = h.build(name, **h.switches(case), **options)
    method.backbone = h.fixed_backbone(leaves["z"], leaves["r"])
    h.share_weight(method.head, "weight", leaves["W"])
    method.head.frequency.table = h.tensor(case["inputs"]["freq"])
    return method, leaves, h.batch_of(h.tensor(case["inputs"]["y"]))


def train(case, method, leaves, batch, monkeypatch):
    margins, entropies = [], []
    monkeypatch.setattr(rmlvqa, "add_margin", h.spy(rmlvqa.add_margin, margins))
    monkeypatch.setattr(losses, "cross_entropy", h.spy(losses.cross_entropy, entropies))
    noise = h.tensor(case["inputs"]["noise"]) / 0.1  # the file's is already scaled
    step = h.Recorder(epoch=case["inputs"].get("epoch", 0), noise=noise)
    method.train_step(batch, step)

    assert step.logged["beta"] == pytest.approx(case["inputs"].get("beta", 1))
    found = step.logged | {
        "margin": margins[0][1],
        "angular_logits": entropies[0][0],
        "loss_ce_weighted": method.config.ce_weight * step.logged["loss_ce"],
        "loss": step.updates[-1].loss,
    }
    h.assert_outputs(case, found)
    differentiated = "loss" if "loss" in case["outputs"] else "loss_angular"
    h.assert_gradients(case["grads"], found[differentiated], leaves)


@golden_cases("rmlvqa", lambda case: "grads" in case)
def test_rmlvqa_loss(case, monkeypatch):
    alone = {"angular_weight": 0, "ce_weight": 0} if case["name"].startswith("supcon") else {}
    train(case, *prepare(case, "rmlvqa", **alone), monkeypatch)


@golden_cases("rmlvqa", lambda case: "grads" not in case)
@pytest.mark.parametrize("name", ["rmlvqa", "hqd_em"])
def test_two_head_inference(case, name):
    method, _, batch = prepare(case, name)
    scores = method.eval().predict(batch.inputs).scores
    h.assert_outputs(case, {"probabilities": scores, "prediction": scores.argmax(1)})


@golden_cases("hqd_em_margin")
def test_ensemble_margin(case, monkeypatch):
    method, leaves, batch = prepare(case, "hqd_em", beta_start=case["inputs"]["beta"])
    method.bias["backbone"] = h.fixed_backbone(h.tensor(case["inputs"]["zb_real"]))
    train(case, method, leaves, batch, monkeypatch)


@golden_cases("data_tables", lambda case: "freq" in case["outputs"])
def test_frequency_tables(case, tmp_path):
    entries = [entry for entry in case["inputs"]["annotations"] for _ in range(entry["repeat"])]
    train = [
        Question(
            id=str(number),
            image="0",
            text="what",
            question_type=entry["question_type"],
            answer_type="other",
            answers=tuple(entry["answers"]),
            best_answer=entry["multiple_choice_answer"],
        )
        for number, entry in enumerate(entries)
    ]
    vocabulary = Vocabulary(collect_words(train), collect_answers(train, 9))
    write_store(tmp_path, {"train": train, "val": [], "test": []}, vocabulary)
    dataset = Dataset(tmp_path)
    data = h.info()
    data = DataInfo(**vars(data) | {"votes": DataInfo.of(dataset).votes})

    table = h.build("rmlvqa", data, **h.switches(case)).head.frequency.table
    assert_golden(table, [case["outputs"]["freq"][name] for name in dataset.question_types])
