import numpy as np

from benchmarks import selection
from raygge.data.info import DataInfo
from raygge.data.views import held_out


def test_the_pool_has_at_least_30_different_runs_and_is_the_same_each_time(tiny):
    pool = selection.pool_of(DataInfo.of(tiny))
    assert len({str(settings) for settings in pool.values()}) >= 30
    assert pool == selection.pool_of(DataInfo.of(tiny))


def test_a_rule_is_judged_by_its_ranking_and_by_what_its_pick_loses(tiny):
    view = held_out(tiny, 0.2)
    truth = {split: view.split(split).labels.top() for split in ("val", "dev", "test")}

    def run(**shares):
        """Right on that share of each split's questions, and wrong on the rest."""
        return {
            split: np.where(np.arange(len(top)) < shares[split] * len(top), top, (top + 9) % 19)
            for split, top in truth.items()
        }

    runs = {str(x): run(val=1.2 - x, dev=x, test=x) for x in (0.2, 0.6, 1)}
    found = selection.judge(view, runs)["rules"]
    assert (found["dev/accuracy"]["spearman"], found["dev/accuracy"]["points_lost"]) == (1, 0)
    assert (found["val/accuracy"]["spearman"], found["val/accuracy"]["pick"]) == (-1, "0.2")
    assert found["val/accuracy"]["points_lost"] > 70
