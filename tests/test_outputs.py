"""Commands replace and delete only what raygge made, or what the user named as the output."""

import json
import os
import shutil
from pathlib import Path

import h5py
import pytest
from PIL import Image

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.files import write_text
from raygge.reporting.report_files import FILE_NAMES, write_report
from raygge.storage import Location
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.data.samples import (
    flags,
    import_data,
    pictures,
    single_answer_records,
    write_json,
    write_tsv,
)
from tests.reports.samples import findings, row


@pytest.fixture(scope="module")
def trained(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    fit(
        resolve({"method.name": "baseline", "train.epochs": 1}, ["small"], DataInfo.of(tiny)),
        tiny,
        folder,
    )
    return folder


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data(tiny):
    """A copy of the tiny dataset in `data`, with the test set `part`."""
    shutil.copytree(tiny.path.parent, "data")
    write_json(Path("ids.json"), [question.id for question in tiny.questions("test")[:5]])
    return import_data(Path("data"), test_set="part=ids.json")


@pytest.fixture
def predict(trained, data):
    shutil.copytree(trained, "run")
    return ["predict", "run", "--data", "data"]


@pytest.fixture
def questions():
    return {
        "train": write_json(Path("train.json"), single_answer_records(range(1, 7))),
        "test": write_json(Path("test.json"), single_answer_records([7, 8])),
    }


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def refused(capsys):
    def refused(*arguments):
        """Return the message of a command that must fail as bad input, and change no file."""
        before = contents()
        capsys.readouterr()
        assert run([*map(str, arguments)]) == 2
        assert contents() == before
        return capsys.readouterr().err

    return refused


def test_a_replaced_file_keeps_its_permissions():
    write_text(path := Path("private"), "old")
    path.chmod(0o600)
    write_text(path, "new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", 0o600)


def test_a_link_under_one_of_our_names_is_not_written_through():
    Path("theirs").write_text("old")
    Path("ours").symlink_to("theirs")
    write_text(Path("ours"), "new")
    assert contents() == {Path("ours"): b"new", Path("theirs"): b"old"}


def test_a_pipe_is_not_replaced():
    os.mkfifo("pipe")
    with pytest.raises(OSError, match="not an ordinary file"):
        write_text(Path("pipe"), "new")
    assert [path.is_fifo() for path in Path().iterdir()] == [True]


def test_the_longest_name_can_be_written():
    write_text(path := Path("x" * 255), "new")
    assert contents() == {path: b"new"}


def test_deleting_takes_one_file_or_one_empty_folder(tmp_path):
    folder = Location(str(tmp_path / "run"))
    for name in ("ours", "theirs"):
        (folder / name).write(b"x")
    for place in (folder, folder / "ours", folder / "ours", folder / "theirs" / "below"):
        place.delete()
    for place in (folder, folder / "theirs", folder / "absent"):
        place.delete_if_empty()
    assert folder.names() == ["theirs"]
    (folder / "theirs").delete()
    folder.delete_if_empty()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["notes.txt", "thesis.draft", "lab.journal"])
def test_an_import_clears_only_its_own_unfinished_files(questions, name):
    write_text(Path("out/.unfinished", name), "mine")
    import_data(Path("out"), features=write_tsv(Path("tsv"), pictures(range(1, 9))), **questions)
    assert os.listdir("out/.unfinished") == [name]


def test_overwrite_spares_an_hdf5_file_that_is_no_dataset(questions, refused):
    with h5py.File("dataset.h5", "w") as file:
        file["mine"] = [1]
    assert "is not a raygge dataset" in refused(
        "data", "import", *flags(out=".", overwrite=True, **questions)
    )


def test_overwrite_spares_an_input(questions, refused):
    write_tsv(Path("dataset.h5"), pictures(range(1, 9)))
    arguments = flags(out=".", overwrite=True, features="dataset.h5", **questions)
    assert "that it reads" in refused("data", "import", *arguments)


def test_overwrite_mends_a_cut_dataset_and_keeps_its_permissions(questions):
    path = import_data(Path("out"), **questions).path
    os.truncate(path, 1000)
    path.chmod(0o600)
    assert import_data(Path("out"), overwrite=True, **questions).is_intact()
    assert path.stat().st_mode & 0o777 == 0o600


def test_a_link_to_a_dataset_whose_disk_is_away_needs_overwrite(questions, refused):
    Path("dataset.h5").symlink_to("away/dataset.h5")
    assert "pass --overwrite" in refused("data", "import", *flags(out=".", **questions))


def test_a_test_set_does_not_replace_a_whole_dataset(data, tiny, refused):
    shutil.copytree(tiny.path.parent, "data/test_sets/whole")
    arguments = flags(out="data", test_set="whole=ids.json")
    assert "holds a dataset of its own" in refused("data", "import", *arguments)


@pytest.mark.parametrize(
    ("source", "out"), [("linked", "linked"), ("linked", "data"), ("data", "data/test_sets/part")]
)
def test_resplit_replaces_nothing_that_it_reads(data, refused, source, out):
    Path("linked").mkdir()
    Path("linked/dataset.h5").symlink_to(data.path)
    message = refused("data", "resplit", source, "--out", out, "--overwrite")
    assert "Choose another --out" in message


@pytest.mark.parametrize(
    "out", ["run/model.safetensors", "data/dataset.h5", "data/test_sets/part/dataset.h5", "a.json"]
)
def test_predict_replaces_nothing_that_it_reads(predict, refused, out):
    Path("a.json").symlink_to("run/model.safetensors")
    assert "that it reads" in refused(*predict, "--out", out)


def test_a_drawing_does_not_replace_its_image(predict, refused):
    Image.new("RGB", (20, 10)).save("7.png")
    one = ["--question", "is the dog wet", "--image", "7.png", "--draw", Path("7.png").absolute()]
    assert "that it reads" in refused(*predict, *one)


def test_a_plot_does_not_replace_its_dataset(data, refused):
    Path("plot.png").symlink_to(data.path)
    assert "that it reads" in refused("data", "info", "data", "--plot", "plot.png")


@pytest.mark.parametrize("out", [[], ["--out", "."]])
def test_predict_replaces_an_unnamed_file_only_if_it_holds_answers(predict, refused, out):
    write_json(Path("results.json"), [{"accuracy": 61.2}])
    assert "is not a file of answers" in refused(*predict, *out)
    assert run([*predict, "--out", "results.json"]) == 0
    assert run([*predict, *out, "--split", "val"]) == 0
    assert len(json.loads(Path("results.json").read_text())) == Dataset(Path("data")).sizes["val"]


def test_an_output_that_is_a_link_stays_one(predict):
    Path("latest.json").symlink_to("first.json")
    assert run([*predict, "--out", "latest.json"]) == 0
    assert Path("latest.json").is_symlink()
    assert len(json.loads(Path("first.json").read_text())) == 150


def report(scores=(57, 58, 59)):
    return write_report([findings([row("base", scores)])], Path(), FILE_NAMES)


@pytest.mark.parametrize("name", ["report.tex", "tables/main.tex", "plots/val_against_test.pdf"])
def test_a_report_spares_a_file_that_only_shares_its_name(name):
    write_text(Path(name), "mine")
    with pytest.raises(InputError, match=f"would replace {name}"):
        report()
    assert contents() == {Path(name): b"mine"}


@pytest.mark.parametrize("first_release", [False, True])
def test_a_report_replaces_an_earlier_one_and_deletes_no_pdf(first_release):
    before = {name: path.read_bytes() for name, path in report().items()}
    if first_release:
        Path(".raygge-report").unlink()
        for name in ("report.md", "report.tex", "report.html"):
            Path(name).write_bytes(
                before[name] + b"raygge ablate, on the data with fingerprint abc"
            )
        shutil.rmtree("tables")
    report([10, 20, 30])
    assert "plots/val_against_test.pdf" in before
    assert all(Path(name).read_bytes() != content for name, content in before.items())
    assert 'href="plots/val_against_test.pdf"' in Path("report.html").read_text(encoding="utf-8")


def test_a_report_deletes_its_own_stale_plots_and_no_others():
    two_rows = [findings([row("base", [1, 2]), row("other", [3, 5])])]
    write_report(two_rows, Path(), ["html"])
    assert 'href="report.' not in Path("report.html").read_text(encoding="utf-8")
    write_text(Path("plots/history.pdf"), "mine")
    write_report(two_rows, Path(), ["csv"])
    assert Path("plots/differences.pdf").exists()
    report()
    left = {"history.pdf", "val_against_test.png", "val_against_test.pdf"}
    assert {path.name for path in Path("plots").iterdir()} == left
