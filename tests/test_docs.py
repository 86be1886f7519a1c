"""The commands and examples of the docs, as a reader types them."""

import re
import shlex

import cyclopts
import pytest

from raygge.cli import app
from raygge.data import builtin
from tests.commands import raygge_here, result_here
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# Any other flag could name a file that only the reader has, a bucket or a cluster.
LOCAL_FLAGS = {"--space", "--study", "--method", "--set", "--objective", "--trials", "--seeds"}


def blocks(language):
    for page in PAGES:
        text = page.read_text(encoding="utf-8")
        yield from re.findall(rf"```{language}\n(.*?)```", text, re.S)


def documented_commands():
    """The arguments of each call of raygge in a block of shell."""
    for block in blocks("sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.match(r"\s*(?:raygge |python3? -m raygge[ .])(.*)", line):
                words = shlex.split(found[1], comments=True)
                ends = [n for n, word in enumerate(words) if word in (">", "|", "&&", "&")]
                yield tuple(words[: min(ends, default=None)])


COMMANDS = list(dict.fromkeys(documented_commands()))


def needs_only_the_checkout(command):
    flags = {word for word in command if word.startswith("--")}
    files = [word.partition(":")[0] for word in command if re.search(r"\.(py|yaml)\b", word)]
    return flags <= LOCAL_FLAGS and all((ROOT / file).exists() for file in files)


def first_recipes():
    """The first command of each kind that trains, and those that run the examples."""
    found = {}
    for command in filter(needs_only_the_checkout, COMMANDS):
        if command[0] in ("train", "tune", "ablate", "compare"):
            is_example = any(word.startswith("examples/") for word in command)
            found.setdefault((command[0], is_example), command)
    return list(found.values())


@pytest.fixture
def checkout(tmp_path, monkeypatch, without_ray):
    """A reader's folder, in which the built-in dataset is tiny."""
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RAYGGE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(builtin, "SIZES", {"train": 300, "val": 100, "test": 100})
    return tmp_path


def test_every_documented_command_parses():
    assert len(COMMANDS) > 30
    refused = {}
    for command in COMMANDS:
        try:
            app.parse_args(list(command), exit_on_error=False, print_error=False)
        except cyclopts.CycloptsError as error:
            refused[shlex.join(command)] = str(error)
    assert refused == {}


def test_each_kind_of_work_has_a_recipe_that_needs_no_download():
    assert {command[0] for command in first_recipes()} == {"train", "tune", "ablate", "compare"}


@pytest.mark.parametrize("command", first_recipes(), ids=shlex.join)
def test_a_recipe_ends_with_test_scores(checkout, command):
    words = list(command)
    counts = {"train": [], "ablate": ["--seeds"]}.get(command[0], ["--trials", "--seeds"])
    for flag in counts:
        if flag in words:
            words[words.index(flag) + 1] = "1"
        else:
            words += [flag, "1"]
    result = result_here(*words, "--set", "train.epochs=1")
    rows = [result] if command[0] == "train" else result["results"]
    assert rows
    assert all("test/accuracy" in row["metrics"] for row in rows)


def test_the_commands_that_score_and_ask_a_model_run(checkout):
    raygge_here("train", "--method", "gge", "--name", "gge", "--set", "train.epochs=1")
    commands = [c for c in COMMANDS if c[0] in ("evaluate", "predict") and c[1] == "runs/gge"]
    assert commands
    for command in commands:
        if "--data" not in command:
            raygge_here(*command)


@pytest.mark.parametrize(
    ("key", "command"), [("params:", ["tune", "--space"]), ("rows:", ["ablate", "--study"])]
)
def test_the_examples_of_a_space_and_a_study_are_accepted(checkout, key, command):
    example = next(block for block in blocks("yaml") if key in block)
    (checkout / "example.yaml").write_text(example, encoding="utf-8")
    plan = result_here(*command, "example.yaml", "--dry-run", "--address=local")
    assert not plan["resumes"]


def test_the_first_example_of_the_api_runs(checkout, capsys):
    example = next(block for block in blocks("python") if "api.load_results" in block)
    exec(example, {})
    printed = capsys.readouterr().out
    assert "baseline" in printed
    assert "question_id" in printed


def test_every_python_example_compiles():
    for block in blocks("python"):
        compile(block, "the docs", "exec")


def test_every_link_leads_to_a_file_and_a_heading():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.M)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in [*PAGES, ROOT / "CHANGELOG.md"]:
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
            file, _, anchor = link.partition("#")
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {link}")
    assert broken == []
