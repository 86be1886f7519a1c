"""The defaults that follow the dataset: the preset, the objective, and the metric of best_val."""

import copy

import pytest

from raygge.data.views import held_out
from raygge.installation import shipped
from raygge.search.objectives import default_reason
from raygge.search.space_file import parse_space
from raygge.training.config import default_objective
from raygge.training.presets import PRESETS, choose_presets
from raygge.yaml_files import read_yaml
from tests.commands import raygge_here, result_here

BEST_VAL = "--set train.checkpoint_selection=best_val"


def imported(dataset, **source):
    """`dataset`, as if it had been imported with the flags in `source`."""
    other = copy.copy(dataset)
    vars(other).pop("is_shifted", None)
    other.source = source
    return other


@pytest.mark.parametrize(("size", "preset"), [(19_999, "small"), (20_000, "paper")])
def test_the_default_preset_follows_the_size(tiny, size, preset):
    dataset = imported(tiny)
    dataset.sizes = tiny.sizes | {"train": size}
    assert choose_presets([], dataset) == [preset]
    assert choose_presets(["released"], dataset) == ["released"]


@pytest.mark.parametrize(
    ("source", "dev", "objective", "reason"),
    [
        ({"shift": "yes"}, 0, "val/contrary", "priors differ"),
        ({"shift": "no"}, 0, "val/accuracy", "has train's priors"),
        ({"shift": "yes", "val_by": "groups"}, 0, "val/accuracy", "whole groups"),
        ({"shift": "yes", "val_by": "groups"}, 0.2, "dev/accuracy", "dev split"),
        ({"shift": "no"}, 0.2, "dev/accuracy", "dev split"),
    ],
)
def test_the_default_objective_follows_the_data(tiny, source, dev, objective, reason):
    dataset = held_out(imported(tiny, **source), dev)
    assert default_objective(dataset) == objective
    assert reason in default_reason(dataset)


@pytest.fixture
def common(tiny, tmp_path):
    return ["--data", tiny.path.parent, "--out", tmp_path, "--dry-run"]


@pytest.mark.parametrize(
    ("command", "metric"),
    [
        ("train --method lmh", None),
        (f"train --method lmh {BEST_VAL}", "val/contrary"),
        (f"train --method lmh {BEST_VAL} --set train.dev_from_test=0.2", "dev/accuracy"),
        (f"tune --space lmh {BEST_VAL} --objective val/tail", "val/tail"),
        (f"tune --space lmh {BEST_VAL} --objective test/accuracy --oracle", "val/contrary"),
        (f"tune --space lmh {BEST_VAL} --set train.selection_metric=val/robust", "val/robust"),
        (f"compare --space lmh {BEST_VAL} --objective val/accuracy", "val/accuracy"),
    ],
)
def test_best_val_follows_the_objective(common, command, metric):
    assert result_here(*command.split(), *common)["settings"]["train.selection_metric"] == metric


@pytest.mark.parametrize(
    ("metric", "message"),
    [
        ("test/accuracy", "should be a val/ or dev/ metric"),
        ("val/acuracy", "Did you mean 'val/accuracy'"),
        ("dev/accuracy", "needs a dev split"),
    ],
)
def test_a_metric_that_cannot_choose_the_epoch_is_refused(common, metric, message):
    command = f"train --method lmh {BEST_VAL} --set train.selection_metric={metric}"
    assert message in raygge_here(*command.split(), *common, status=2).stderr


def test_no_shipped_space_prunes():
    for path in shipped().values():
        for preset in PRESETS:
            assert parse_space(read_yaml(path), [preset], False).search.pruner == "none"
