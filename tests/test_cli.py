import json
import subprocess
import sys

import pytest

from raygge.cli import app, run
from tests.commands import free_port, small


def imported_by(code):
    report = "import sys; print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", f"{code}\n{report}"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return set(done.stderr.split())


def test_help_imports_nothing_heavy():
    modules = imported_by("from raygge.cli import run; run(['--help']); run(['tune', '--help'])")
    assert not modules & {"torch", "ray", "mlflow", "numpy", "optuna"}


def test_every_flag_has_help_that_the_terminal_can_wrap():
    groups = (app, app["data"])
    commands = [group[name] for group in groups for name in group if not name.startswith("-")]
    texts = {
        (command.name, argument.name): (argument.parameter.help or "").strip()
        for command in commands
        if command.default_command
        for argument in command.assemble_argument_collection(parse_docstring=True)
        if argument.show and argument.name.startswith("--")
    }
    assert len(texts) > 100
    assert [flag for flag, text in texts.items() if not text or "\n" in text] == []


def test_the_loop_and_a_config_error_import_neither_ray_nor_mlflow(tiny, tmp_path):
    arguments = ["tune", "--space", "gge", "--set", "train.epoch=1", *small(tiny, tmp_path)]
    modules = imported_by(f"from raygge.cli import run; assert run({arguments!r}) == 2")
    assert "raygge.training.loop" in modules
    assert not modules & {"ray", "mlflow"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("tune --space hqdem", "Did you mean 'hqd_em'"),
        ("tune --space missing.yaml", "no space file at missing.yaml"),
        ("tune", "--space"),
        ("tune --space gge --trails 3", "--trials"),
        ("tune --space gge --trials 0", "--trials must be 1 or more"),
        ("tune --space gge --trials many", "many"),
        ("tune --space gge --seeds -1", "--seeds must be 0 or more"),
        ("tune --space gge --seed -1", "seed = -1"),
        ("tune --space gge --objective test/accuracy", "--oracle"),
        ("tune --space gge --objective val/robst", "Did you mean 'val/robust'"),
        ("tune --space gge --preset smal", "Did you mean 'small'"),
        ("tune --space gge --set train.epochs", "PATH=VALUE"),
        ("tune --space gge --set train.epochs=0", "train.epochs = 0"),
        ("tune --space gge --set train.epochs=true", "should be a number"),
        ("tune --space gge --name ../elsewhere", "cannot name a results folder"),
        ("tune --space gge --workers 2 --set train.batch_size=1", "for 2 workers"),
        ("tune --space gge --workers 8192", "--workers"),
        ("tune --space gge --storage ftp://host/a", "--storage"),
        ("tune --space gge --tracking-uri ./mlruns", "neither a server nor a database"),
        ("tune --space gge --address 127.0.0.1:PORT", "no Ray cluster answers"),
        ("tune --space gge --tracking-uri http://127.0.0.1:PORT", "cannot reach the MLflow"),
        ("train", "no method is named"),
        ("train --method ggee", "Did you mean 'gge'"),
        ("train --method gge --backbone updown", "Did you mean 'updn'"),
        ("train --method gge --set method.bias=d", "Did you mean 'method.biases'"),
        ("train --method gge --set train=3", "such as train.epochs"),
        ("train --config missing.yaml", "cannot read missing.yaml"),
    ],
)
def test_bad_input_is_one_message_and_starts_nothing(tiny, tmp_path, capsys, arguments, message):
    arguments = arguments.replace("PORT", str(free_port())).split()
    assert run([*arguments, *small(tiny, tmp_path)]) == 2
    out, err = capsys.readouterr()
    assert out == ""
    assert err.count("Error: ") == 1
    assert message in err.partition("Error: ")[2]
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def test_a_missing_dataset_says_how_to_make_one(tmp_path, capsys):
    assert run(["train", "--method", "gge", "--data", str(tmp_path)]) == 2
    assert "raygge data import" in capsys.readouterr().err


def test_a_config_files_error_names_the_file(tiny, tmp_path, capsys):
    (config := tmp_path / "mine.yaml").write_text("method: {name: gge, biases: x}")
    assert run(["train", "--config", str(config), *small(tiny, tmp_path)]) == 2
    assert f"{config}: method.biases = 'x'" in capsys.readouterr().err


def test_someone_elses_folder_is_left_alone(tiny, tmp_path, capsys):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "notes.txt").write_text("mine")
    assert run(["train", "--method", "gge", *small(tiny, tmp_path), "--name", "thesis"]) == 2
    assert "not raygge's" in capsys.readouterr().err
    assert [path.name for path in (tmp_path / "thesis").iterdir()] == ["notes.txt"]


def test_a_dry_run_estimates_the_cost_and_writes_nothing(tiny, tmp_path, capsys):
    command = ["tune", "--space", "hqd_em", *small(tiny, tmp_path / "runs"), "--address", "local"]

    def plan(*more):
        assert run([*command, "--dry-run", "--json", *more]) == 0
        return json.loads(capsys.readouterr().out)

    first = plan("--trials", "4")
    assert first["runs"] == 4 + 3 * 3
    assert first["estimate"]["seconds"] > 0 < first["estimate"]["disk_bytes"]
    assert (
        plan("--trials", "9", "--seeds", "1", "--concurrency", "1")["directory"]
        == first["directory"]
    )
    assert plan("--seed", "1")["directory"] != first["directory"]
    assert run([*command, "--dry-run"]) == 0
    assert "nothing was started" in capsys.readouterr().out
    assert list(tmp_path.iterdir()) == []


def test_a_diverged_run_exits_1(tiny, tmp_path, capsys):
    command = [
        "train",
        "--method",
        "gge",
        *small(tiny, tmp_path),
        "--set",
        "train.learning_rate=1e30",
    ]
    assert run(command) == 1
    assert "Error: training diverged" in capsys.readouterr().err


def test_list_names_methods_and_spaces(capsys):
    assert run(["list", "--json"]) == 0
    names = json.loads(capsys.readouterr().out)
    assert {"baseline", "gge", "hqd_em"} <= set(names["methods"]) & set(names["spaces"])


def test_the_ui_says_when_there_is_nothing_to_show(tmp_path, capsys):
    assert run(["ui", "--out", str(tmp_path)]) == 2
    assert "Run a sweep first" in capsys.readouterr().err
