"""What tested runs keep of each question, and the commands that read it. None of them needs Ray."""

import math
import shutil
from pathlib import Path

import pytest

from raygge import api
from raygge.analysis.findings import read_findings
from raygge.cluster.job import execute
from raygge.data.text import normalize_answer
from raygge.reporting.notes import notes
from raygge.results.folder import ResultsFolder
from tests.commands import raygge_here, result_here
from tests.data.samples import import_data, single_answer_records, write_json

AWKWARD = "[bold]Is\x1b[31m it <b>wet</b>?"
STUDY = """
base: {method: {name: question_only}, train: {epochs: 1, batch_size: 16}}
rows:
  slow: {train.learning_rate: 1e-5}
  "[red]fast": {train.learning_rate: 1e-2}
"""
ROWS = ["--row", "[red]fast", "--against", "slow"]


def make_data(folder, out, **options):
    records = single_answer_records(range(1, 61))
    for number, record in enumerate(records):
        record["scene"] = ("indoors", "outdoors", "outdoors")[number % 3]
        record["question"] = AWKWARD if record["question_type"] == "is the" else record["question"]
    files = {"train": records[:160], "test": records[160:]}
    files["ids"] = [record["question_id"] for record in records[200:]]
    train, test, ids = (write_json(folder / f"{name}.json", own) for name, own in files.items())
    return import_data(folder / out, train=train, test=test, test_set=f"half={ids}", **options)


def ablate(*flags):
    where = ["--data", "data", "--preset", "small", "--dev-from-test", 0.1, "--name", "work"]
    return result_here("ablate", "--study", "study.yaml", *where, "--seeds", 2, *flags)


@pytest.fixture(scope="module", autouse=True)
def _no_plots():
    with pytest.MonkeyPatch.context() as patch:
        # Plots are slow.
        patch.setattr("raygge.reporting.report_files._plots", lambda *arguments: [])
        yield


@pytest.fixture(scope="module")
def made(tmp_path_factory, _no_plots):
    """An ablation with a storage of its own, a dev split and a further test set."""
    folder = tmp_path_factory.mktemp("predictions")
    make_data(folder, "data", keep="scene")
    (folder / "study.yaml").write_text(STUDY)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        result = ablate("--storage", "storage")
    # The folder records where its data was, and a copy must not find it there.
    return folder.rename(folder.with_name(f"{folder.name}-moved")), result


@pytest.fixture
def result(made, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(made[0], tmp_path / "copy"))
    return made[1]


def refusal(*arguments):
    return raygge_here(*arguments, status=2).stderr


def test_each_row_and_control_has_the_answers_behind_its_scores_on_each_test_set(result):
    for row in (*result["results"], *result["controls"]):
        for split in ("test", "test/half"):
            lines = api.load_predictions("runs/work", row=row["name"], split=split)
            means = lines.groupby("seed", dropna=False)["score"].mean()
            assert list(means) == pytest.approx(row["values"][f"{split}/accuracy"])
            assert list(lines["score"] == 100) == list(
                lines["answer"].map(normalize_answer) == lines["truth"].map(normalize_answer)
            )
    wider = {m for m, gap in result["results"][1]["differences"].items() if "with_questions" in gap}
    names = ("accuracy", "yes_no", "number", "other", "shuffled_accuracy", "shuffled_drop")
    assert wider == {f"{split}/{name}" for split in ("test", "test/half") for name in names}


def test_answers_and_confidence_are_those_of_the_saved_model(result):
    row = result["results"][1]
    model = api.load_model(f"storage/work/checkpoints/{row['keys'][1]}")
    lines = api.load_predictions("runs/work", row=row["name"], seed=row["seeds"][1])
    assert len(lines) == 72
    for line in lines.head(4).itertuples():
        ranked = model.ask(line.question, top=100)
        total = sum(math.exp(score - ranked[0][1]) for _, score in ranked)
        assert (line.answer, line.confidence) == (ranked[0][0], pytest.approx(1 / total, abs=1e-3))


def test_two_rows_by_a_kept_field(result):
    found = result_here("inspect", "runs/work", *ROWS, "--by", "scene")
    gap, groups = result["results"][1]["differences"]["test/accuracy"], found["groups"]
    assert [group["group"] for group in groups] == ["outdoors", "indoors"]
    assert sum(g["difference"] * g["questions"] for g in groups) / 72 == pytest.approx(gap["mean"])
    assert found["difference"]["with_questions"]["interval"] == gap["with_questions"]["interval"]
    ours, theirs = (api.load_predictions("runs/work", row=name) for name in ROWS[1::2])
    differing = ours[ours["answer"] != theirs["answer"]]
    listed = [(q["seed"], q["question_id"], q["fields"]["scene"]) for q in found["questions"]]
    assert listed == [*differing[["seed", "question_id", "scene"]].itertuples(False, None)] != []
    frame = api.load_predictions("runs/work", row=ROWS[1], against="slow", by="scene")
    assert frame.to_dict("records") == groups


def test_a_control_without_seeds_may_stand_on_either_side(result):
    ours, theirs = (
        result_here("inspect", "runs/work", "--row", row, "--against", other)["difference"]
        for row, other in [("inverted prior", "slow"), ("slow", "inverted prior")]
    )
    assert (ours["n"], ours["mean"]) == (2, pytest.approx(-theirs["mean"]))
    low, high = theirs["with_questions"]["interval"]
    assert ours["with_questions"]["interval"] == pytest.approx([-high, -low], abs=0.5)


def test_the_terminal_shows_users_text_as_text(result):
    shown = raygge_here("inspect", "runs/work", *ROWS, "--by", "question", "--limit", 99).stdout
    assert '"[red]fast" scores higher on' in shown
    assert "[bold]Is it <b>wet</b>?" in shown
    assert "over seeds and questions" in shown


def test_a_laptop_needs_only_the_storage_for_intervals_and_the_data_for_questions(result):
    shutil.rmtree("runs")
    Path("data").rename("moved")
    (found,) = result_here("report", "storage/work", "--format", "csv")["folders"]
    assert found["results"] == result["results"]
    assert "data cannot be read. Name the dataset with --data." in refusal("inspect", "runs/work")
    assert len(api.load_predictions("storage/work", data="moved")) == 2 * 72


def test_the_data_is_found_from_elsewhere_and_must_hold_the_same_questions(result, monkeypatch):
    other = make_data(Path(), "other", keep=["scene", "answer"])
    assert other.fingerprint != result["fingerprint"]
    assert "answer (kept)" in api.load_predictions("runs/work", data="other")
    import_data(Path("swapped"), train="test.json", test="train.json")
    assert "and other test questions" in refusal("inspect", "runs/work", "--data", "swapped")
    monkeypatch.chdir("runs")
    assert len(api.load_predictions("work")) == 2 * 72
    shutil.rmtree("../data/test_sets")
    assert "removed or replaced" in refusal("inspect", "work", "--split", "test/half")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--row", "slo"], "Did you mean 'slow'?"),
        (["--against", "slow"], "compared with itself"),
        (["--by", "weather"], "--keep"),
        (["--seed", 9], "choose from 1, 2"),
        (["--split", "val"], "kept only for test"),
        (["--limit", -1], "0 or more"),
    ],
)
def test_refusals(result, flags, message):
    assert message in refusal("inspect", "runs/work", *flags)


def test_lost_predictions_are_made_again_only_from_models_that_are_there(result, monkeypatch):
    (cut, gone), (failing, _) = (row["keys"] for row in result["results"])
    for place in ("runs", "storage"):
        files = Path(place, "work/predictions")
        (files / f"{cut}.parquet").write_bytes((files / f"{cut}.parquet").read_bytes()[:500])
        (files / f"{gone}.parquet").unlink()
        (files / f"{failing}.parquet").unlink()
        (files / "mine.txt").write_text("notes")
    shutil.rmtree(f"storage/work/checkpoints/{gone}")
    found = read_findings(ResultsFolder(Path("runs/work")))
    assert "with_questions" not in found.results[1]["differences"]["test/accuracy"]
    assert any(note.startswith("The answers of 3 runs") for note in notes(found))

    def execute_or_fail(job, *arguments):
        if job.run.key == failing:
            raise MemoryError
        return execute(job, *arguments)

    monkeypatch.setattr("raygge.cluster.executors.execute", execute_or_fail)
    monkeypatch.setattr(
        "raygge.training.loop.Trainer.train_epoch", lambda *_: pytest.fail("it trained")
    )
    after = ablate("--storage", "storage")
    assert [row["values"] for row in after["results"]] == [r["values"] for r in result["results"]]
    assert any(note.startswith("The answers of 2 runs") for note in after["notes"])
    with pytest.warns(UserWarning, match="no predictions for seed 2"):
        assert set(api.load_predictions("runs/work")["seed"]) == {1}
    assert Path("runs/work/predictions/mine.txt").exists()


def test_evaluate_gives_each_rows_mean_and_sd(result):
    assert "name STORAGE/work in place" in refusal("evaluate", "runs/work")
    found = result_here("evaluate", "storage/work")
    assert [row["name"] for row in found["results"]][:2] == ["slow", "[red]fast"]
    for ours, theirs in zip(found["results"], result["results"], strict=False):
        for metric in ("val/accuracy", "test/accuracy", "test/half/number"):
            assert ours["metrics"][metric] == pytest.approx(theirs["metrics"][metric])
    score = "{mean:.2f} ± {sd:.2f}".format(**result["results"][1]["metrics"]["test/accuracy"])
    assert score in raygge_here("evaluate", "storage/work", "--split", "test").stdout
    with pytest.warns(UserWarning, match="models trained on 144 of the 144"):
        on_train = api.evaluate_rows("storage/work", data="data", split="train")
    assert "train/accuracy" in on_train["results"][0]["metrics"]
