"""A user's settings with capitals in their names, with mappings as values, and in groups."""

import json

import pytest
import yaml

from raygge import api, testing
from raygge.cli import run
from raygge.config import differences, flatten
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.search.space_file import SpaceFile
from raygge.training.config import RunConfig
from raygge.training.config_file import config_text, read_config
from raygge.training.loop import fit
from raygge.training.presets import resolve
from raygge.yaml_files import parse_overrides

SOURCE = """
from typing import Literal

from pydantic import BaseModel, Field

from raygge.api import SingleStep, binary_cross_entropy


class Schedule(BaseModel):
    T_max: int = Field(1, ge=1)
    floor: float = 0
    by_type: dict[str, float] = {}


class Own(SingleStep):
    class Config(SingleStep.Config):
        T: float = Field(2, gt=0)
        form: Literal["a", "A"] = "A"
        lambda_: float = Field(1, alias="lambda")
        weights: dict[str, float] = {"Yes": 1, "yes": 2, "v1.5": 3, "Other": 4}
        by_epoch: dict[int, float] = Field(default_factory=dict)
        schedule: Schedule = Schedule(floor=0.5)
        extra: Schedule | None = None

    inference_settings = ("T",)

    @classmethod
    def small(cls, settings, data):
        return {"method.schedule.T_max": 3 + int(settings["method.schedule.floor"])}

    @classmethod
    def check(cls, settings, data):
        assert settings["method.T"] == settings.get("method.T") > 0

    def loss(self, output, batch, step):
        return binary_cross_entropy(output.logits / self.config.T, batch.labels)


class Twins(Own):
    class Config(Own.Config):
        t: float = 1
"""
WEIGHTS = {"Yes": 1, "yes": 2, "v1.5": 3, "Other": 4}


@pytest.fixture
def name(tmp_path):
    (tmp_path / "own.py").write_text(SOURCE)
    return f"{tmp_path}/own.py:Own"


@pytest.fixture
def config_of(tiny, name):
    def config_of(*assignments):
        settings = {"method.name": name, "train.epochs": 1} | parse_overrides(list(assignments))
        return resolve(settings, ["small"], DataInfo.of(tiny))

    return config_of


@pytest.mark.parametrize(
    ("assignment", "field", "expected"),
    [
        ("seed=1", "weights", WEIGHTS),
        ("method.T=4", "T", 4),
        ("Method.t=4", "T", 4),
        ("method.form=A", "form", "A"),
        ("method.lambda_=3", "lambda_", 3),
        ("method.weights={No: 1, a.b: 2}", "weights", {"No": 1, "a.b": 2}),
        ("method.weights={}", "weights", {}),
        ("method.weights.Other=9", "weights", WEIGHTS | {"Other": 9}),
        ("method.weights.v1.5=9", "weights", WEIGHTS | {"v1.5": 9}),
        ("method.by_epoch={1: 0.5}", "by_epoch", {1: 0.5}),
        ("method.schedule.T_max=7", "schedule", {"T_max": 7, "floor": 0.5, "by_type": {}}),
        (
            "method.schedule={by_type: {A: 1}}",
            "schedule",
            {"T_max": 3, "floor": 0.5, "by_type": {"A": 1}},
        ),
        ("method.extra.floor=2", "extra", {"T_max": 1, "floor": 2, "by_type": {}}),
    ],
)
def test_a_value_reaches_workers_and_files(config_of, tmp_path, assignment, field, expected):
    config = config_of(assignment)
    assert config.method.model_dump()[field] == expected
    sent = json.loads(json.dumps(config.settings(), sort_keys=True))
    assert RunConfig.from_settings(sent) == config
    (path := tmp_path / "best.yaml").write_text(config_text(config.settings()))
    assert RunConfig.from_settings(read_config(path)) == config


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("method.T=0", "method.T = 0: should be greater than 0"),
        ("method.schedule.flor=1", "Did you mean 'method.schedule.floor'"),
        ("method.schedule={flor: 1}", "Did you mean 'method.schedule.floor'"),
        ("method.schedule=3", "should be a group"),
        ("method.weights.New=1", "Give the whole mapping"),
        ("method.weights.Yes=1", "Give the whole mapping"),
        ("method.T.x=1", "unknown setting 'method.t.x'"),
    ],
)
def test_a_wrong_one_is_named(config_of, assignment, message):
    with pytest.raises(InputError, match=message):
        config_of(assignment)


def test_a_later_path_wins_over_a_group_although_a_preset_sets_it_too(config_of):
    config = config_of("method.schedule={T_max: 8}", "method.schedule.T_max=9")
    assert config.method.schedule.T_max == 9


def test_names_that_differ_only_in_case_are_refused(config_of, name):
    with pytest.raises(InputError, match=r"T and t.*Rename one"):
        config_of(f"method.name={name.replace(':Own', ':Twins')}")


def test_a_file_and_set_each_change_their_part_of_a_group(tiny, name, tmp_path, capsys):
    own = {"name": name, "T": 5, "weights": {"No": 1}, "schedule": {"T_max": 8, "floor": 1}}
    (path := tmp_path / "run.yaml").write_text(yaml.safe_dump({"method": own}))
    flags = ["--data", str(tiny.path), "--out", str(tmp_path), "--dry-run", "--json"]
    assert run(["train", "--config", str(path), "--set", "method.schedule.floor=2", *flags]) == 0
    method = RunConfig.from_settings(json.loads(capsys.readouterr().out)["settings"]).method
    assert (method.T, method.weights) == (5, {"No": 1})
    assert (method.schedule.T_max, method.schedule.floor) == (8, 2)


def test_a_checkpoint_resumes_and_loads(tiny, config_of, tmp_path):
    config = config_of("method.T=3", "method.weights={No: 1}")
    fit(config, tiny, tmp_path / "run")
    assert fit(config, tiny, tmp_path / "run").settings == config.settings()
    model = api.load_model(tmp_path / "run", code=tmp_path / "own.py")
    assert model.method.config == config.method
    assert model.settings["method.T"] == 3
    with pytest.raises(InputError, match=r"method\.weights: was"):
        fit(config_of("method.T=3", "method.weights={no: 1}"), tiny, tmp_path / "run")


def test_a_space_searches_them(tiny, name, tmp_path):
    (path := tmp_path / "space.yaml").write_text(f"""
base: {{method: {{name: "{name}", weights: {{No: 1, Maybe: 2}}}}}}
params:
  method.schedule.T_max: {{int: [1, 5]}}
  method.weights.Maybe: {{choice: [1, 2], when: {{method.schedule.T_max: 3}}}}
  method.by_epoch: {{choice: [{{1: 2}}, {{}}]}}
  method.extra: {{choice: [{{floor: 1}}, null]}}
inference: {{method.T: [1, 4]}}
""")
    space = SpaceFile(path, ["small"], {}, DataInfo.of(tiny))
    params, moved = space.defaults()
    assert (space.config(params), moved) == (space.config({}), [])
    runs = [space.config(params) for params in space.grid()]
    assert len({json.dumps(config.settings()) for config in runs}) == 24
    assert {config.method.weights["Maybe"] for config in runs} == {1, 2}
    assert space.inference_for(runs[0].settings()) == {"method.t": [1, 4]}


def test_the_contracts_checks_take_them(name):
    testing.check_config({"method.name": name, "method.T": 3, "method.schedule": {"T_max": 2}})


def test_a_set_up_tells_keys_apart_by_their_case():
    old, new = ({"set": {"method.weights": value}} for value in (WEIGHTS, WEIGHTS | {"Yes": 0}))
    assert flatten(old) == {"set.method.weights": WEIGHTS}
    assert len(differences(old, new)) == 1


def test_the_api_trains_with_them(tiny, name, tmp_path):
    own = {"method.T": 3, "method": {"weights": {"No": 1}}, "train.epochs": 1}
    api.train(method=name, data=tiny.path, out=tmp_path, name="own", settings=own, quiet=True)
    method = RunConfig.from_settings(read_config(tmp_path / "own" / "config.yaml")).method
    assert (method.T, method.weights) == (3, {"No": 1})
