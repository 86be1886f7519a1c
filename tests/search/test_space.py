import re

import pytest

from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.installation import shipped
from raygge.search.space_file import SpaceFile
from raygge.training.presets import resolve

GGE = "base: {method: {name: gge}}\n"


@pytest.fixture
def load(tiny, tmp_path):
    def load(text, presets=("small",), overrides=None):
        (path := tmp_path / "my space.yaml").write_text(text)
        return SpaceFile(path, presets, overrides or {}, DataInfo.of(tiny))

    return load


@pytest.mark.parametrize("presets", [["paper"], ["small"], ["released", "small"]], ids=" ".join)
@pytest.mark.parametrize("name", ["hqd_em", "gge", "baseline"])
def test_trial_zero_of_a_shipped_space_is_the_presets_defaults(tiny, name, presets):
    info = DataInfo.of(tiny)
    space = SpaceFile(shipped()[name], presets, {}, info)
    params, moved = space.defaults()
    if "released" not in presets:  # its ce_weight depends on the data, and may lie anywhere
        assert moved == []
        assert space.config(params) == resolve({"method.name": name}, presets, info)
    assert set(moved) <= {"method.ce_weight"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("params: {train.lerning_rate: {log: [1e-4, 1]}}", "Did you mean 'train.learning_rate'"),
        ("params: {learning_rate: {log: [1e-4, 1]}}", "Did you mean 'train.learning_rate'"),
        ("parms: {}", "Did you mean 'params'"),
        ("params: {train.learning_rate: {lgo: [1e-4, 1]}}", "Did you mean 'log'"),
        ("params: {train.learning_rate: {log: [1, 1e-4]}}", "put the lowest value first"),
        ("params: {train.learning_rate: {log: [0, 1]}}", "must start above 0"),
        ("params: {train.learning_rate: {uniform: [1, 2], log: true}}", "goes beside `int`"),
        ("params: {train.batch_size: {int: [0, 8], log: true}}", "must start above 0"),
        ("params: {train.batch_size: {log: [8, 64]}}", "log: true} for a log scale"),
        ("params: {train.learning_rate: {log: [1]}}", "should be [lowest, highest]"),
        ("params: {train.learning_rate: {log: [1, .inf]}}", "finite"),
        ("params: {train.learning_rate: {uniform: [-1, 1]}}", "train.learning_rate = -1.0"),
        ("params: {train.learning_rate: 0.1}", "Fixed values go under `base`"),
        ("params: {train.learning_rate: {log: [1, 2], int: [1, 2]}}", "exactly one of"),
        ("params: {train.batch_size: {uniform: [8, 64]}}", "Use `int` or `choice`"),
        ("params: {method.biases: {choice: []}}", "empty"),
        ("params: {method.biases: {choice: [d, d]}}", "repeated"),
        ("params: {method.biases: {choice: [d, x]}}", "method.biases = 'x'"),
        ("params: {method.schedule: {choice: [tog], when: {method.bias: d}}}", "'method.biases'"),
        ("params: {method.schedule: {choice: [tog], when: {method.biases: x}}}", "= 'x'"),
        (
            "params: {method.biases: {choice: [d]},"
            " method.schedule: {choice: [tog], when: {method.biases: q}}}",
            "not among the choices",
        ),
        (
            "params: {method.biases: {choice: [d], when: {method.schedule: tog}},"
            " method.schedule: {choice: [tog], when: {method.biases: d}}}",
            "circle",
        ),
        (
            "search: {sampler: grid}\nparams: {train.learning_rate: {log: [1e-4, 1]}}",
            "a grid needs",
        ),
        (
            "params: {method.biases: {choice: [d, q]},"
            " method.schedule: {choice: [tog], when: {method.biases: [q, dqq]}}}",
            "method.biases = 'dqq'",
        ),
        ("search: {pruner: medain}", "search.pruner = 'medain'"),
        ("presets: {smal: {}}", "Did you mean 'small'"),
        ("format_version: 2", "Upgrade raygge"),
    ],
)
def test_a_wrong_space_is_refused_with_its_file_and_cause(load, text, message):
    with pytest.raises(InputError, match=r"my space\.yaml.*" + re.escape(message)):
        load(GGE + text)


def test_a_wrong_override_is_not_blamed_on_the_file(load):
    with pytest.raises(InputError, match=r"^--set: .*'train\.epochs'"):
        load(GGE, overrides={"train.epoch": 3})


def test_layers_win_in_order(load):
    text = """
base: {method: {name: gge}, train: {epochs: 7, batch_size: 9, learning_rate: 1e-3}}
params: {train.batch_size: {choice: [10]}, train.epochs: {int: [1, 3]}}
"""
    space = load(text, overrides={"train.epochs": 5})
    config = space.config(space.defaults()[0])
    assert list(space.ranges) == ["train.batch_size"]
    assert config.backbone.hidden_size == 48  # the preset
    assert config.train.learning_rate == 0.001  # the file
    assert config.train.batch_size == 10  # the sampled value
    assert config.train.epochs == 5  # the override


def test_a_presets_block_replaces_and_removes_ranges(load):
    text = f"""{GGE}
params: {{train.learning_rate: {{log: [1e-4, 3e-3]}}, train.epochs: {{int: [1, 3]}}}}
presets: {{small: {{params: {{train.learning_rate: {{log: [3e-3, 2e-2]}}, train.epochs: null}}}}}}
"""
    assert {p: r.bounds for p, r in load(text).ranges.items()} == {
        "train.learning_rate": (3e-3, 2e-2)
    }
    assert load(text, ["small", "paper"]).ranges["train.learning_rate"].bounds == (1e-4, 3e-3)


def test_conditions_hold_whatever_their_order_and_follow_a_pin(load):
    text = f"""{GGE}
params:
  method.schedule: {{choice: [iter, tog], when: {{method.biases: [q, dq]}}}}
  method.biases: {{choice: [d, q]}}
"""
    assert list(load(text).grid()) == [
        {"method.biases": "d"},
        {"method.biases": "q", "method.schedule": "iter"},
        {"method.biases": "q", "method.schedule": "tog"},
    ]
    assert list(load(text, overrides={"method.biases": "d"}).grid()) == [{}]
    assert len(list(load(text, overrides={"method.biases": "dq"}).grid())) == 2


def test_a_default_outside_its_range_moves_to_the_nearest_value(load):
    space = load(GGE + "params: {train.learning_rate: {log: [1e-5, 1e-4]}}")
    assert space.defaults() == ({"train.learning_rate": 1e-4}, ["train.learning_rate"])


def test_letter_case_and_spellings_do_not_change_a_space(load):
    plain = f"""{GGE}
params:
  method.biases: {{choice: [d, d_sf]}}
  method.schedule: {{choice: [iter, tog], when: {{method.biases: d_sf}}}}
  train.epochs: {{int: [1, 2], when: {{method.pseudo_label_detach: true}}}}
"""
    typed = plain.replace("gge", "GGE").replace("d_sf]", "D-SF]").replace("true", "yes")
    spaces = load(plain), load('format_version: "1"\n' + typed.replace("params", "Params"))
    first, second = ([space.config(params) for params in space.grid()] for space in spaces)
    assert len(first) == 6
    assert first == second
