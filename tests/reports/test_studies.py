"""Study files, and how their rows become runs. Nothing here starts Ray."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from raygge.cli import run
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.experiments.ablation import read_ablation, resolve_rows
from raygge.experiments.request import Request
from raygge.installation import shipped
from raygge.options import Options
from raygge.training.config_file import config_text
from raygge.training.metrics import metric_names
from tests.commands import small

ROWS = {
    "gge_table1": 14,
    "gge_table2": 20,
    "gge_table3": 8,
    "gge_table4": 11,
    "gge_table5": 6,
    "gge_table6": 31,
    "hqd_em": 27,
    "overview": 10,
}
BASE = "base: {method: {name: gge}}\n"


@pytest.fixture
def rows_of(tiny, tmp_path):
    def resolve(text, config=None, preset="small", skip=(), **overrides):
        (path := tmp_path / "study.yaml").write_text(text, encoding="utf-8")
        options = Options(data=str(tiny.path), preset=(preset,))
        rows = resolve_rows(
            read_ablation(path), config or {}, Request(options).with_overrides(overrides), skip
        )
        return {name: found.settings() for name, found in rows.items()}

    return resolve


@pytest.mark.parametrize("preset", ["small", "paper", "released"])
@pytest.mark.parametrize("name", shipped("studies"))
def test_every_shipped_row_resolves(rows_of, name, preset, monkeypatch):
    info_of = DataInfo.of  # VGQE needs the regions' classes.
    monkeypatch.setattr(DataInfo, "of", lambda data: replace(info_of(data), has_classes=True))
    rows = rows_of(shipped("studies")[name].read_text(encoding="utf-8"), preset=preset)
    assert len(rows) == ROWS[name]
    if name.startswith("gge"):  # one of HQD-EM's anneals is always its default
        assert len({json.dumps(settings) for settings in rows.values()}) == len(rows)


@pytest.mark.parametrize("name", [name for name in ROWS if name != "overview"])
def test_published_figures_name_real_metrics_and_only_the_papers_data(tiny, name):
    published = read_ablation(shipped("studies")[name]).published
    vqa_cp = SimpleNamespace(sizes={"train": 400_000, "val": 38_183, "test": 219_928})
    assert [table.dataset for table in published if table.describes(vqa_cp)] == ["VQA-CP v2"]
    for table in published:
        assert not table.describes(tiny)
        assert set(table.metrics) <= set(metric_names(tiny, "test"))


@pytest.mark.parametrize(
    ("size", "image_model", "is_shown"),
    [
        (2048, None, True),
        (2048, "microsoft/resnet-50", False),
        (128, None, False),
        (768, None, False),
    ],
)
def test_published_figures_stand_only_beside_features_like_the_papers(size, image_model, is_shown):
    images = SimpleNamespace(features=SimpleNamespace(shape=(1, size)))
    data = SimpleNamespace(images=images, source={"image_model": image_model})
    tables = [own for path in shipped("studies").values() for own in read_ablation(path).published]
    assert {table.has_features_like(data) for table in tables} == {is_shown}


def test_a_grid_multiplies_the_rows(rows_of):
    grid = "grid: {method.schedule: [iter, tog], train: {epochs: [1, 2]}}\n"
    rows = rows_of(BASE + grid + "rows: {DQ: , 2: {method.biases: q}}")
    assert len(rows) == 8
    assert next(iter(rows)) == "DQ, schedule=iter, epochs=1"
    last = rows["2, schedule=tog, epochs=2"]
    assert (last["method.biases"], last["method.schedule"], last["train.epochs"]) == ("q", "tog", 2)
    assert len(rows_of(BASE + grid)) == 4


def test_layers_win_in_order_and_reach_only_methods_that_have_the_setting(rows_of):
    text = """
    base: {method: {name: gge, biases: q, schedule: iter, loss_family: sxce}, train: {epochs: 9}}
    rows: {own: {method.biases: d, train.epochs: 8}, plain: {method.name: baseline}}
    """
    config = {"method.biases": "sf", "method.schedule": "tog"}
    rows = rows_of(text, config, **{"train.epochs": 3, "method.shortcut_hidden_size": 5})
    paths = ("method.biases", "method.schedule", "train.epochs", "method.shortcut_hidden_size")
    assert [rows["own"][path] for path in paths] == ["d", "tog", 3, 5]
    assert [rows["plain"].get(path) for path in paths] == [None, None, 3, None]
    assert rows["plain"]["method.loss_family"] == "sxce"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE, "needs `rows`"),
        (BASE + "row: {a: {}}", "Did you mean 'rows'"),
        (BASE + "rows: [a, b]", "rows = "),
        (BASE + "rows: {a: d}", "write the settings that the row changes"),
        (BASE + "rows: {a: {}, a: {}}", "repeated"),
        (BASE + "rows: {a b: {}, 'a  b ': {}}", "repeated"),
        (BASE + "rows: {a: {method.bias: d}}", "row 'a'.*Did you mean 'method.biases'"),
        (BASE + "rows: {a: {method.biases: x}}", "row 'a': method.biases = 'x'"),
        (BASE + "rows: {a: {seed: 3}}", "Use --seeds"),
        (BASE + "rows: {a: {}, b: {train.include_val: true}}", "different data"),
        (BASE + "grid: {train.epochs: 3}", "list of values"),
        (BASE + "grid: {train.epochs: [1]}\nrows: {a: {train.epochs: 2}}", "both the grid"),
        (BASE + f"grid: {{train.epochs: {[*range(1, 1002)]}}}", "1,001 rows"),
        (BASE + "params: {}", "search space"),
        (BASE + "format_version: 99", "Upgrade"),
        ("base: {method: {name: gge, bias: d}}\nrows: {a: {}}", "base.*'method.biases'"),
        ("rows: {a: {}}", "no method is named"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_study_is_refused_with_its_file_and_cause(rows_of, text, message):
    with pytest.raises(InputError, match=f"study.yaml.*{message}"):
        rows_of(text)


def test_a_row_can_be_skipped(rows_of):
    assert list(rows_of(BASE + "rows: {a: {}, b: {method.biases: x}}", skip=["b"])) == ["a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("ablate --study gge_tabel3", "Did you mean 'gge_table3'"),
        ("ablate --study gge_table3 --seeds 0", "--seeds must be 1 or more"),
        ("ablate --study gge_table3 --skip GGE-Dd", "Did you mean 'GGE-D'"),
        ("ablate --study gge_table3 --set method.bias=d", "--set: unknown setting"),
        ("ablate --study gge_table3 --reproduce --set train.checkpoint_selection=best_val", "last"),
        ("ablate --study hqd_em --config CONFIG", "is a study of hqd_em"),
        ("tune --space gge --set train.include_val=true", "no validation questions"),
        ("compare --space gge --space gge", "two spaces are called gge"),
        ("compare --space baseline", "Add another --space"),
        ("compare --space gge --objective test/accuracy", "Use a val/ objective"),
        ("compare --space gge --set method.bias=d", "Did you mean 'method.biases'"),
        ("compare --space gge --set method.name=lm", "one method"),
    ],
)
def test_a_bad_command_is_refused_before_anything_starts(
    tiny, tmp_path, capsys, arguments, message
):
    (config := tmp_path / "best.yaml").write_text("method: {name: gge}")
    words = [str(config) if word == "CONFIG" else word for word in arguments.split()]
    assert run([*words, *small(tiny, tmp_path / "runs")]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "runs").exists()


def test_a_sweeps_winner_is_ablated_on_all_of_train(rows_of, tiny, tmp_path, capsys):
    (winner,) = rows_of("rows: {a: {method.name: hqd_em, method.angular_scale: 5.5}}").values()
    (config := tmp_path / "best.yaml").write_text(config_text(winner))
    command = ["ablate", "--study", "hqd_em", "--config", str(config), "--reproduce"]
    assert run([*command, *small(tiny, tmp_path), "--address", "local", "--dry-run", "--json"]) == 0
    plan = json.loads(capsys.readouterr().out)
    assert plan["settings"] == winner | {"train.include_val": True}
    assert len(plan["rows"]) == ROWS["hqd_em"]
