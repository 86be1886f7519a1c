"""What a method learns about single questions, and what it may do between epochs."""

import dataclasses

import numpy as np
import pytest
import torch

from raygge.data.batch import Inputs
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.data.views import WholeTrain
from raygge.errors import InputError
from raygge.methods.baseline import Baseline
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.loop import fit
from raygge.training.presets import resolve
from raygge.training.trained_model import TrainedModel
from tests.commands import raygge_here, result_here, small
from tests.data.samples import import_data, single_answer_records, write_json
from tests.support import ROOT

CPU = torch.device("cpu")
JTT = ROOT / "examples" / "jtt"


def train(dataset=None, **options):
    config = toy_config({"method.name": "baseline"}, epochs=2, batch_size=50)
    return fit(config, dataset or toy_dataset(), **options)


@pytest.mark.parametrize("view", [lambda dataset: dataset, WholeTrain])
def test_a_batch_names_its_questions_and_their_kept_fields(view):
    dataset, rows = view(toy_dataset()), np.array([-1, 7, 3]) % view(toy_dataset()).sizes["train"]
    batch, data = Loader(dataset, "train", CPU).batch(rows), DataInfo.of(dataset)
    questions = [dataset.questions("train")[row] for row in batch.indices]
    assert batch.indices.tolist() == rows.tolist()
    assert batch.inputs.texts == [question.text for question in questions]
    assert [data.kept["group"][n] for n in batch.kept["group"]] == [q.kept[0][1] for q in questions]
    names = [data.question_types[row] for row in batch.inputs.question_types]
    assert names == [question.question_type for question in questions]


def test_what_a_model_predicts_from_holds_no_label_index_or_kept_field():
    names = "features tokens region_mask boxes word_embeddings repeats texts question_types"
    assert {field.name for field in dataclasses.fields(Inputs)} == {
        *names.split(),
        "region_words",
        "host_lengths",
    }


def test_types_keep_their_numbers_on_other_data_and_tests_own_stay_unknown(tmp_path, monkeypatch):
    def dataset(name, first_type):
        records = single_answer_records(range(1, 31))
        records[0]["question_type"], records[-1]["question_type"] = first_type, "only in test"
        records[-1]["scene"] = records[0]["scene"] = "indoors"
        records[-2]["scene"] = "only in test"
        files = {"train": records[:100], "test": records[100:]}
        files = {split: write_json(tmp_path / f"{split}.json", own) for split, own in files.items()}
        return import_data(tmp_path / name, **files, keep="scene", val_fraction=0)

    ours, theirs = dataset("ours", "aa"), dataset("theirs", "zz")
    data = DataInfo.of(ours)
    assert "only in test" not in [*data.question_types, *data.kept["scene"]]
    fit(
        resolve({"method.name": "question_only", "train.epochs": 1}, ["small"], data),
        ours,
        tmp_path,
    )
    model, seen = TrainedModel(tmp_path), []
    predict = model.method.predict
    monkeypatch.setattr(
        model.method, "predict", lambda x: seen.extend(x.question_types.tolist()) or predict(x)
    )
    model.predict(model.view(theirs), "test")
    model.ask("Is the road wet?", None)
    wanted = [question.question_type for question in theirs.questions("test")[:-1]]
    assert [data.question_types[row] for row in seen[:-2]] == wanted
    assert seen[-2:] == [-1, data.question_types.index("is the")]


def test_a_plan_measures_all_of_train_in_eval_mode_and_weighs_the_draws(monkeypatch):
    drawn, step = [], Baseline.train_step

    def plan_epoch(self, plan):
        assert plan.over_train(lambda batch: batch.indices).tolist() == [*range(200)]
        assert not plan.over_train(lambda batch: batch.indices * self.training).any()
        assert self.training
        if plan.epoch:
            plan.sample_by(torch.tensor([0] * 198 + [1, 3]))

    monkeypatch.setattr(Baseline, "plan_epoch", plan_epoch)
    monkeypatch.setattr(
        Baseline, "train_step", lambda m, b, s: drawn.extend(b.indices.tolist()) or step(m, b, s)
    )
    train()
    assert sorted(drawn[:200]) == [*range(200)]
    assert drawn[200:].count(198) + drawn[200:].count(199) == 200
    assert 130 < drawn[200:].count(199) < 170


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda plan: plan.sample_by(torch.ones(3)), "each of the 200 training questions"),
        (lambda plan: plan.sample_by(-torch.ones(200)), "finite weights from 0"),
        (lambda plan: plan.sample_by(torch.zeros(200)), "at least one above 0"),
        (lambda plan: plan.over_train(lambda batch: batch.labels.sum()), "one row for each"),
    ],
)
def test_a_plan_that_cannot_be_followed_is_refused(monkeypatch, act, message):
    monkeypatch.setattr(Baseline, "plan_epoch", lambda self, plan: act(plan))
    with pytest.raises(InputError, match=message):
        train()


def test_own_metrics_see_validation_and_never_test(monkeypatch):
    sizes = set()

    def rare(answered):
        sizes.add(len(answered.scores))
        return answered.scores[answered.kept["group"] == "rare"].mean()

    metrics = {"rare": rare, "again": lambda answered: 100 * answered.scores.mean()}
    monkeypatch.setattr(Baseline, "validation_metrics", metrics)
    found = train(Dataset(toy_dataset().path), test="every_epoch").metrics
    assert sizes == {61}
    assert found["val/again"] == pytest.approx(found["val/accuracy"])
    assert ("val/rare" in found, "test/rare" in found, "test/accuracy" in found) == (
        True,
        False,
        True,
    )


def test_an_own_metric_is_no_objective_for_other_methods_and_hides_none_of_ours(tiny, tmp_path):
    flags = small(tiny, tmp_path / "runs")
    done = raygge_here("tune", "--space", "gge", "--objective", "val/worst_type", *flags, status=2)
    assert "val/worst_type" in done.stderr
    (file := tmp_path / "own.py").write_text(
        JTT.with_suffix(".py").read_text().replace('"worst_type"', '"accuracy"')
    )
    done = raygge_here("train", "--method", f"{file}:JTT", *flags, status=2)
    assert "cannot call a metric 'accuracy'" in done.stderr


def tuning_jtt(dataset, out, trials, seeds):
    flags = ["--objective", "val/worst_type", "--trials", trials, "--seeds", seeds]
    flags += [*small(dataset, out), "--set", "train.epochs=2"]
    return ["tune", "--space", JTT.with_suffix(".yaml"), *flags]


def test_jtt_is_tuned_by_its_own_metric_beside_a_baseline_that_lacks_it(tiny, tmp_path):
    result = result_here(*tuning_jtt(tiny, tmp_path, 2, 1))
    scores = [trial["metrics"]["val/worst_type"] for trial in result["trials"]]
    assert result["best"]["number"] == scores.index(max(scores))
    assert all("test/accuracy" in row["metrics"] for row in result["results"])
