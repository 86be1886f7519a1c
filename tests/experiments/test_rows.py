"""A row is what its name says, and a dry run prices every row."""

import dataclasses
import json

import pytest

from raygge.cli import run
from raygge.experiments import ablation, sweep
from raygge.experiments.request import Request
from raygge.installation import shipped
from raygge.options import AblateOptions, CompareOptions, Options, TuneOptions
from raygge.training.config_file import config_text, read_config
from tests.commands import free_port, small


def ablate(request, study, config):
    return ablation.build(request, AblateOptions(study=study, config=config))


@pytest.fixture
def request_(tiny):
    return Request(Options(data=str(tiny.path.parent), preset=("small",)))


@pytest.fixture
def winner(request_, tmp_path):
    def save(settings):
        (path := tmp_path / "best.yaml").write_text(
            config_text(request_.resolve(settings).settings())
        )
        return path

    return save


@pytest.mark.parametrize("space", sorted(shipped().keys() - {"question_only"}))
def test_every_sweeps_baseline_is_the_plain_baseline(request_, space):
    plain = request_.resolve({"method.name": "baseline"})
    assert sweep.tune(request_, TuneOptions(space=space)).rows["baseline"] == plain.settings()


def test_the_rows_of_a_table_share_a_width(request_, winner):
    request_.info = dataclasses.replace(request_.info, generated=False, train_size=50_000)

    def sizes(rows):
        return {(row["backbone.hidden_size"], row["train.epochs"]) for row in rows}

    assert sizes(sweep.tune(request_, TuneOptions(space="gge")).rows.values()) == {(256, 9)}
    assert sizes(ablate(request_, "gge_table3", None).rows.values()) == {(64, 4)}
    tuned = ablate(request_, "gge_table3", winner({"method.name": "gge"}))
    assert sizes(tuned.rows.values()) == {(256, 9)}
    searches = sweep.compare(request_, CompareOptions(space=("gge",))).searches.values()
    assert sizes(search.fixed[0].settings for search in searches) == {(64, 4)}


@pytest.mark.parametrize(("version", "combine"), [(1, "sum"), (2, "mean")])
def test_a_saved_config_of_sum_dq_keeps_its_form(request_, tmp_path, version, combine):
    (path := tmp_path / "best.yaml").write_text(f"format_version: {version}\nmethod.name: sum_dq")
    assert request_.resolve(read_config(path)).method.combine == combine


def test_the_baseline_takes_what_the_user_set(request_):
    given = {"backbone.name": "ban", "backbone.output_bias": -3, "train.epochs": 7}
    baseline = sweep.tune(request_.with_overrides(given), TuneOptions(space="sum_dq")).rows[
        "baseline"
    ]
    assert baseline == request_.resolve({"method.name": "baseline"} | given).settings()


def test_a_winner_moves_no_switch_that_the_rows_are_there_to_compare(request_, winner):
    tuned = {"train.learning_rate": 0.004, "method.shortcut_hidden_size": 16}
    switches = {"method.loss_family": "sxce", "method.schedule": "iter", "method.biases": "q"}
    config = winner({"method.name": "gge"} | tuned | switches)
    plain, found = (ablate(request_, "gge_table4", config=c) for c in (None, config))
    for name, row in found.rows.items():
        assert row["method.loss_family"] == ("sxce" if "sxce" in name else "bce")
        expected = plain.rows[name]
        assert row == expected | {p: v for p, v in tuned.items() if p in expected}
    assert "method.loss_family" in found.remarks[0]


def test_a_tuned_number_reaches_the_rows_that_leave_it_alone(request_, winner):
    def weights(value):
        config = winner({"method.name": "hqd_em", "method.supcon_weight": value})
        rows = ablate(request_, "hqd_em", config=config).rows
        return [rows[n]["method.supcon_weight"] for n in ("HQD-EM", "without the contrastive loss")]

    assert weights(0.123) == [0.123, 0]
    assert weights(0)[0] > 0


@pytest.mark.parametrize("rows", ["{A: {}}", "{A: {}, UpDn: {method.name: baseline}}"])
def test_a_baseline_takes_nothing_that_belongs_to_the_winners_method(
    request_, winner, tmp_path, rows
):
    (study := tmp_path / "study.yaml").write_text(f"rows: {rows}")
    tuned = {"train.grad_clip_norm": 0.5}
    config = winner({"method.name": "hint", "method.inverse_supervision": True} | tuned)
    found = ablate(request_, str(study), config=config)
    plain = request_.resolve({"method.name": "baseline"} | tuned).settings()
    assert [*found.controls.values(), *[*found.rows.values()][1:]] in ([plain], [plain] * 2)


def test_a_dry_run_times_each_stage_of_each_row(tiny, tmp_path, monkeypatch, capsys):
    clock, costs = [0.0], {"baseline": 1, "hint": 100}

    def learn(method, batch, step):
        clock[0] += costs[method.config.name] * (10 if step.hinted_only else 1)

    monkeypatch.setattr("raygge.cluster.estimate.learn", learn)
    monkeypatch.setattr("time.perf_counter", lambda: clock[0])
    (study := tmp_path / "study.yaml").write_text("""
base: {train: {epochs: 2, batch_size: 600}}
rows:
  plain: {method.name: baseline}
  hint: {method.name: hint, method.baseline_epochs: 3, method.baseline_batch_size: 300}
""")
    flags = [*small(tiny, tmp_path), "--address", "local", "--dry-run", "--json"]
    assert run(["ablate", "--study", str(study), *flags]) == 0
    plain, hint = 2 * 1, 3 * 2 * 100 + 2 * 1000
    assert json.loads(capsys.readouterr().out)["estimate"]["seconds_per_run"] == (plain + hint) / 2


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("method.biases=q", "no Ray cluster answers"),
        ("method.random_weight=2", "no Ray cluster answers"),
        ("method.biases=x", "method.biases = 'x'"),
        ("method.biasses=q", "unknown setting"),
    ],
)
def test_doctor_takes_the_settings_of_any_method(tiny, tmp_path, capsys, setting, said):
    flags = [*small(tiny, tmp_path), "--address", f"127.0.0.1:{free_port()}"]
    assert run(["doctor", "--set", setting, *flags]) == (1 if "Ray" in said else 2)
    assert said in capsys.readouterr().err
