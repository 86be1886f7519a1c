import shutil

import h5py
import pytest
import torch

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import DivergedError, InputError
from raygge.results import layout
from raygge.training import checkpoint, loop
from raygge.training.checkpoint import Checkpoint
from raygge.training.evaluation import evaluate
from raygge.training.loop import fit
from raygge.training.presets import resolve


def configure(dataset, method="gge", **settings):
    base = {"method.name": method, "train.epochs": 3, "train.batch_size": 200}
    overrides = {path.replace("__", "."): value for path, value in settings.items()}
    return resolve(base | overrides, ["small"], DataInfo.of(dataset))


class Stop(Exception):
    pass


def stop_after(epochs):
    def report(history):
        if len(history) == epochs:
            raise Stop

    return report


def assert_equal(first, second):
    torch.testing.assert_close(first.weights, second.weights, rtol=0, atol=0)
    assert [e["metrics"] for e in first.history] == [e["metrics"] for e in second.history]


def test_the_seed_decides_the_weights(tiny):
    first = fit(configure(tiny, "hqd_em"), tiny)
    torch.rand(7)
    assert_equal(first, fit(configure(tiny, "hqd_em"), tiny))
    other = fit(configure(tiny, "hqd_em", seed=1), tiny)
    assert not torch.equal(first.weights["head.weight"], other.weights["head.weight"])


@pytest.mark.parametrize("optimizer", ["adam", "adamax"])
def test_a_resumed_run_equals_an_unbroken_one(tiny, tmp_path, optimizer):
    config = configure(tiny, "hqd_em", train__optimizer=optimizer)
    with pytest.raises(Stop):
        fit(config, tiny, tmp_path, report=stop_after(2))
    heard = []
    resumed = fit(config, tiny, tmp_path, report=lambda history: heard.append(len(history)))
    assert heard == [2, 3]
    assert_equal(resumed, fit(config, tiny))


def test_a_truncated_checkpoint_gives_way_to_the_one_before(tiny, tmp_path):
    config = configure(tiny, train__epochs=4)
    with pytest.raises(Stop):
        fit(config, tiny, tmp_path, report=stop_after(3))
    older, newest = sorted(tmp_path.iterdir())
    assert (older.name, newest.name) == ("epoch-00002.safetensors", "epoch-00003.safetensors")
    newest.write_bytes(newest.read_bytes()[:-100])

    assert len(checkpoint.newest(tmp_path).history) == 2
    assert_equal(fit(config, tiny, tmp_path), fit(config, tiny))
    assert [path.name for path in tmp_path.iterdir()] == [layout.MODEL]


def test_a_finished_run_is_not_trained_again(tiny, tmp_path):
    first = fit(configure(tiny), tiny, tmp_path, test="at_end")
    again = fit(configure(tiny), tiny, tmp_path, report=stop_after(1), test="at_end")
    assert again.history == first.history
    assert again.metrics == first.metrics


def test_a_folder_of_another_run_is_refused(tiny, tmp_path):
    fit(configure(tiny, train__epochs=1), tiny, tmp_path)
    with pytest.raises(InputError, match=r"train\.epochs: was 1, now 2"):
        fit(configure(tiny, train__epochs=2), tiny, tmp_path)


def test_the_saved_model_scores_as_reported_without_its_run(tiny, tmp_path):
    final = fit(configure(tiny, "hqd_em"), tiny, tmp_path, test="at_end")
    scores = evaluate(Checkpoint.load(tmp_path / layout.MODEL).method(), tiny, ["test"], 200)
    assert scores["test/accuracy"] == final.metrics["test/accuracy"]


def test_best_val_keeps_the_best_epoch_across_a_resume(tiny, tmp_path, monkeypatch):
    settings = {"train__lr_schedule": "constant", "train__checkpoint_selection": "best_val"}
    after_two = fit(configure(tiny, train__lr_schedule="constant", train__epochs=2), tiny)
    scores = iter([1.0, 9.0, 5.0, 7.0])
    monkeypatch.setattr(loop, "evaluate", lambda *_: {"val/contrary": next(scores)})
    config = configure(tiny, train__epochs=4, **settings)
    with pytest.raises(Stop):
        fit(config, tiny, tmp_path, report=stop_after(3))
    final = fit(config, tiny, tmp_path)
    assert (len(final.history), final.metrics["val/contrary"]) == (4, 9)
    torch.testing.assert_close(final.weights, after_two.weights, rtol=0, atol=0)


def test_training_does_not_need_the_test_labels(tiny, tmp_path):
    shutil.copy(tiny.path, tmp_path)
    with h5py.File(tmp_path / tiny.path.name, "r+") as file:
        for name in ("labels", "votes", "records"):
            del file["splits/test"][name]
    blind = Dataset(tmp_path)
    final = fit(configure(blind, "hqd_em"), blind)
    assert_equal(final, fit(configure(tiny, "hqd_em"), tiny))
    assert not [name for name in final.metrics if name.startswith("test/")]


def test_each_loss_term_and_the_pseudo_label_are_logged(tiny):
    metrics = fit(configure(tiny, "hqd_em", train__epochs=1), tiny).metrics
    terms = ("gt", "adv", "distill", "disc", "debias", "angular", "ce", "supcon")
    assert all(metrics[f"train/loss_{term}"] > 0 for term in terms)
    assert 0 < metrics["train/pseudo_label"] <= 1


def test_divergence_is_an_error_that_names_the_epoch(tiny):
    with pytest.raises(DivergedError, match="diverged in epoch 1"):
        fit(configure(tiny, train__learning_rate=1e30), tiny)


def test_a_checkpoint_from_a_later_release_is_refused(tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        patch.setattr(checkpoint, "_LARGEST_DENSE", 0)
        fit(configure(tiny, train__epochs=1), tiny, tmp_path)
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        checkpoint.newest(tmp_path)


def test_a_pickle_is_not_a_checkpoint(tmp_path):
    torch.save({"weights": torch.ones(2)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not a raygge checkpoint"):
        Checkpoint.load(tmp_path / "model.pt")


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ["baseline", "gge", "hqd_em"])
def test_a_run_resumes_on_cuda_and_loads_on_the_cpu(tiny, tmp_path, method):
    config, device = configure(tiny, method), torch.device("cuda")
    with pytest.raises(Stop):
        fit(config, tiny, tmp_path, report=stop_after(1), device=device)
    final = fit(config, tiny, tmp_path, device=device)
    on_cpu = evaluate(Checkpoint.load(tmp_path / layout.MODEL).method(), tiny, ["val"], 200)
    assert on_cpu["val/accuracy"] == pytest.approx(final.metrics["val/accuracy"], abs=2)
