import json
import random

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from raygge.errors import InputError
from raygge.files import write_text
from raygge.training.config_file import config_text, read_config
from raygge.yaml_files import MAX_CHARACTERS, MAX_DEPTH, parse_overrides, parse_yaml, read_yaml
from tests.data.samples import damaged

SPACE = """\
# Größe
base:
  method: {name: gge}
params:
  train.learning_rate: {log: [1e-4, 3e-3]}
  method.biases:
    choice:
      - d
      - no
"""
EXPECTED = {
    "base": {"method": {"name": "gge"}},
    "params": {
        "train.learning_rate": {"log": [1e-4, 3e-3]},
        "method.biases": {"choice": ["d", "no"]},
    },
}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("1e-3", 0.001), ("1E3", 1000.0), ("-.5", -0.5), ("\u22121", -1), ("010", 10)),
        *(("1_000", 1000), ("TRUE", True), ("null", None), ("", None), ("!!str 1", "1")),
        *((text, text) for text in ("yes", "No", "on", "off", "12:30", "2024-01-02", "0x1f", "=")),
    ],
)
def test_values_mean_what_a_researcher_expects(text, value):
    found = parse_yaml(f"key: {text}", "file")["key"]
    assert (found, type(found)) == (value, type(value))


def test_keys_stay_text_and_anchors_merge():
    assert parse_yaml("{1: a, 1.0: b, true: c}", "file") == {"1": "a", "1.0": "b", "true": "c"}
    text = "a: &a {x: 1, y: 1}\nb: {deep: &b {<<: *a, y: 2}}\nc: {<<: *b, x: 3}"
    found = parse_yaml(text, "file")
    assert (found["b"]["deep"], found["c"]) == ({"x": 1, "y": 2}, {"x": 3, "y": 2})


@pytest.mark.parametrize(
    "content",
    [
        *(SPACE.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")),
        *(SPACE.replace("\n", end).encode() for end in ("\r\n", "\r", " \t\n\t\n")),
        SPACE.replace("  ", "\t").encode(),
        SPACE.replace(": ", ":\t").encode(),
        SPACE.replace(" ", "\xa0").encode(),
        f"---\n{SPACE}---\n\x1a".encode(),
    ],
    ids=range(11),
)
def test_files_as_editors_save_them(tmp_path, content):
    (tmp_path / "space.yaml").write_bytes(content)
    assert read_yaml(tmp_path / "space.yaml") == EXPECTED


def chain(length, width):
    lines = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * width)}]" for n in range(length))
    return "a0: &a0 x\n" + "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb:\n  c: 1\n  'c ': 2", "line 4: the key 'c ' is repeated"),
        ("a: [1, 2\nb: 3", "line 2: .* from line 1"),
        ("a:\n  b: 1\n\tc: 2", "line 3: both tabs and spaces"),
        ("a: 1\n---\nb: 2", "several documents"),
        ("a: !!python/object/apply:print [x]", "line 1: tags are not read"),
        ("a: !!int [1]", "cannot be read"),
        ("a: {[1]: 2}", "a key should be text"),
        ("a: *b", "undefined alias"),
        ("a: &a [*a]", "inside its own anchor"),
        ("a: \x07", "U\\+0007"),
        ("- a", "a single value or a list"),
        ("# only this", "found nothing"),
        ("a: " + "[" * 100_000, "more than 32 levels"),
        (chain(40, 1), "more than 32 levels"),
        (chain(20, 9), "line 6: it has over 20,000 values"),
        ("a: " + "x" * MAX_CHARACTERS, "longer than 262,144 characters"),
        ("\n" * (5 * MAX_CHARACTERS), "longer than 262,144 characters"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    (tmp_path / "bad.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"bad\.yaml.*{message}"):
        read_yaml(tmp_path / "bad.yaml")


def test_the_deepest_nesting_allowed_is_read():
    text = "[" * MAX_DEPTH + "]" * MAX_DEPTH
    assert parse_yaml(text, "file") == json.loads(text)


WORDS = st.text("abnoyé猫:#[ -", min_size=1).map(str.strip)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=10,
)


@given(VALUES, st.booleans())
def test_what_pyyaml_writes_is_read_back(value, flow):
    text = yaml.safe_dump({"key": value}, default_flow_style=flow, allow_unicode=True)
    assert parse_yaml(text, "file") == {"key": value}


def test_damage_gives_settings_or_a_message(tmp_path):
    refused = 0
    for variant in damaged(SPACE.encode(), 150):
        (tmp_path / "space.yaml").write_bytes(variant)
        try:
            assert isinstance(read_yaml(tmp_path / "space.yaml"), dict)
        except InputError:
            refused += 1
    assert refused


def test_overrides():
    assert parse_overrides([" Train.Epochs = 3", "a=[1e-3, no]"]) == {
        "train.epochs": 3,
        "a": [0.001, "no"],
    }
    with pytest.raises(InputError, match="write PATH=VALUE"):
        parse_overrides(["train.epochs"])


PIECES = [
    *("1e3", "1E-3", "no", "tRuE", "nULL", "010", "08", "1_0", "1_", "0x1f", "+.5", ".iNf", "<<"),
    *("12:30", "2024-01-02", "---", "...", ": ", " #", "- ", "word " * 20, "é", "猫", "😀"),
    *"~=1.e-'\"\\!&*[{,|>%@ \t\n\r\0\x1a\x7f\x85\xa0",
    *"\u2007\u2009\u200b\u2028\u2029\u202f\u2212\u3000\ufeff\udc80",
]


def test_any_text_survives_a_saved_config(tmp_path):
    draw = random.Random(0)
    texts = ["", *PIECES, *("".join(draw.choices(PIECES, k=2 + n % 6)) for n in range(600))]
    settings = {f"method.text_{n}": text for n, text in enumerate(texts)}
    settings["method.list"] = [*PIECES, 1e-5, 1e22, 10, True, None]
    write_text(tmp_path / "best.yaml", config_text(settings, "The winner."))
    assert read_config(tmp_path / "best.yaml") == settings
    # Users' scripts read the same file with PyYAML, which follows YAML 1.1.
    plain = yaml.safe_load((tmp_path / "best.yaml").read_bytes())["method"]
    assert {f"method.{name}": value for name, value in plain.items()} == settings


@pytest.mark.parametrize("quote", ["'", '"'])
@pytest.mark.parametrize("odd", "\t\xa0\u2009\u200b\u2212\u3000\ufeff", ids=ascii)
def test_quoted_text_is_kept_while_the_text_around_it_is_mended(quote, odd):
    text = f"{odd}a{odd}b{odd}"
    quoted = quote + text + quote
    file = f"\ufeff# it's\r\na:\r\n\tb:\xa0[\u200b{quoted},\t\u22121, it's, {quoted}]\r\n"
    assert parse_yaml(file, "file") == {"a": {"b": [text, -1, "it's", text]}}
    assert parse_overrides([f"a={quoted}"]) == {"a": text}


def test_a_tab_inside_quotes_is_not_taken_for_indentation():
    assert parse_yaml('a:\n  b: "one\n  \ttwo"\n  c: 1', "file") == {"a": {"b": "one two", "c": 1}}
