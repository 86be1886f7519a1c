"""`enqueue`, `--require` and `--finalists`, with workers that make their scores up."""

import pytest

from raygge.analysis.findings import read_findings
from raygge.driver.run_results import Failed
from raygge.errors import InputError, RunError
from raygge.reporting.notes import notes
from raygge.results.ranking import Requirement
from tests.driver import simulation
from tests.driver.simulation import RATE

LR = "train.learning_rate"


def enqueued(*rates):
    return RATE + "enqueue:\n" + "".join(f"  - {{{LR}: {rate}}}\n" for rate in rates)


def rates(runs):
    return [run.settings[LR] for run in runs if run.search]


@pytest.fixture
def lucky(monkeypatch):
    """The rate 0.002 is the worse one, but gains 5 points on the master seed."""

    def scores(run, epoch=0, plain=simulation.scores):
        found = plain(run, epoch)
        found["val/robust"] += 5 * (run.settings[LR] == 0.002 and run.settings["seed"] == 0)
        return found

    monkeypatch.setattr(simulation, "scores", scores)


def test_enqueued_settings_come_first_and_once_also_when_added_later(lab):
    assert rates(lab.run(lab.sweep(enqueued(0.5, 0.25, 0.5), 3)))[:2] == [0.5, 0.25]
    found = rates(lab.run(lab.sweep(enqueued(0.5, 0.125), 5)))
    assert found[3] == 0.125
    assert len(set(found)) == 5


def test_enqueued_settings_without_room_are_mentioned(lab):
    lab.run(lab.sweep(enqueued(0.5, 0.25, 0.125), 1))
    assert "Note: --trials leaves no room for 2 of the enqueued settings." in lab.messages


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (f"{{{LR}: 5}}", "outside its range"),
        ("{train.batch_size: 5}", "train.batch_size is not searched"),
        ("{train.learnin_rate: 0.1}", LR),
        (f"{{{LR}: fast}}", LR),
    ],
)
def test_a_bad_entry_is_refused_by_its_number(lab, entry, cause):
    with pytest.raises(InputError, match=f"enqueue, entry 2: .*{cause}"):
        lab.sweep(enqueued(0.1) + f"  - {entry}", 3)


def test_a_trial_enqueued_through_optuna_counts_once(lab):
    lab.run(lab.sweep(RATE, 2))
    with lab.folder as folder:
        folder.studies.load("search").enqueue_trial({LR: 0.125})
    found = rates(lab.run(lab.sweep(RATE, 4)))
    assert (len(found), found[2]) == (4, 0.125)


def test_the_winner_meets_the_requirement_and_optuna_knows_who_does(lab):
    # The simulation's val/accuracy is the learning rate.
    lab.run(lab.sweep(enqueued(0.001, 0.1, 0.01), 3, seeds=1, require=["val/accuracy>=0.01"]))
    found = read_findings(lab.folder)
    (search,) = found.searches
    assert [trial["unmet"] for trial in search.trials] == [["val/accuracy>=0.01"], [], []]
    assert search.best["number"] == 2
    assert lab.folder.outline().rows[0].settings[LR] == 0.01
    assert "among those with val/accuracy>=0.01" in found.selection
    with lab.folder as folder:
        assert folder.studies.load("search").best_trial.number == 2


def test_if_no_trial_meets_it_the_closest_is_named_and_nothing_is_tested(lab):
    with pytest.raises(RunError, match=r"no trial meets val/accuracy>=45.*trial 1 comes closest"):
        lab.run(lab.sweep(enqueued(0.001, 0.1), 2, seeds=1, require=["val/accuracy>=45"]))
    assert [run.state for run in lab.runs()] == ["complete"] * 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("val/accuracy", "in quotes"),
        ("val/accuracy=45", "in quotes"),
        ("test/accuracy>=45", "test"),
        ("val/acuracy>=45", "val/accuracy"),
        ("dev/accuracy>=45", "dev"),
    ],
)
def test_a_requirement_that_cannot_be_judged_is_refused(lab, text, cause):
    with pytest.raises(InputError, match=cause):
        lab.sweep(RATE, 1, require=[text])


@pytest.mark.parametrize(
    ("text", "is_met"),
    [("a>=45", True), ("a > 45", False), (" a <= 45% ", True), ("a<45", False), ("a>1e-9", True)],
)
def test_a_bound_is_strict_only_if_written_so_and_survives_being_stored(text, is_met):
    found = Requirement.parse(text)
    assert (found.shortfall({"a": 45}) <= 0) == is_met
    assert Requirement.parse(str(found)) == found


def test_finalists_undo_a_lucky_seed_on_seeds_of_their_own_without_test(lab, lucky):
    space = enqueued(0.002, 0.001, 0.1)
    lab.run(lab.sweep(space, 3))
    assert read_findings(lab.folder).searches[0].best["number"] == 0

    runs = lab.run(lab.sweep(space, 3, seeds=2, finalists=2))

    found = read_findings(lab.folder)
    first, second = found.searches[0].describe()["finalists"]
    assert first == {"number": 1, "mean": pytest.approx(100.03), "n": 3}
    assert second["mean"] == pytest.approx(100.03 - 3.0103 + 5 / 3, abs=1e-3)
    assert lab.folder.outline().rows[0].settings[LR] == 0.001
    repeats = [run for run in runs if run.role == "finalist"]
    assert [run.test for run in repeats] == ["never"] * 4
    table = {seed for row in found.results for seed in row["seeds"]}
    assert table == {1, 2}
    assert not {run.settings["seed"] for run in repeats} & {0, *table}
    assert not set(lab.folder.checkpoint_keys()) & {run.key for run in repeats}
    assert set(lab.trained.values()) == {1}


def test_a_finalist_that_diverges_on_another_seed_loses(lab, monkeypatch):
    def completed(run, plain=simulation.completed):
        is_unstable = run.role == "finalist" and run.settings[LR] == 0.001
        return Failed("it diverged") if is_unstable else plain(run)

    monkeypatch.setattr(simulation, "completed", completed)
    lab.run(lab.sweep(enqueued(0.001, 0.01), 2, finalists=2))
    assert read_findings(lab.folder).searches[0].best["number"] == 1


@pytest.mark.parametrize(
    ("trials", "expected"), [(1, "No finalist trained on further"), (2, "The 2 trials with the")]
)
def test_the_outputs_say_how_many_finalists_there_really_were(lab, trials, expected):
    lab.run(lab.sweep(enqueued(0.001, 0.01), trials, seeds=1, finalists=3))
    assert expected in read_findings(lab.folder).selection


def test_a_near_tie_is_judged_on_the_finalists_means(lab):
    lab.run(lab.sweep(enqueued(0.001, 0.00101), 2, seeds=1, finalists=2))
    assert any(
        "near tie" in note and "3 seeds" in note for note in notes(read_findings(lab.folder))
    )


def test_finalists_are_refused_for_an_oracle(lab):
    with pytest.raises(InputError, match="validation only"):
        lab.sweep(RATE, 2, ["test/accuracy"], oracle=True, finalists=2)
