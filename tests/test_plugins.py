"""How the user's source is imported, from the disk and from the text that a job carries."""

import os
import sys
import tempfile
import traceback

import pytest

from raygge import plugins

NAMES = ["mine.py:Mine", "single:Mine", "kit.parts.mine:Mine"]
READS = """
from pathlib import Path
class Mine:
    value = (Path(__file__).parent / {!r}).read_text()
"""


def version(number):
    return f"class Mine:\n    value = {number}\n    def fail():\n        raise KeyError({number})\n"


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Return a function that saves the file behind a name, always with the same time stamp."""
    for folder in ("work", "temporary"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))

    def write(name, text):
        stem = name.partition(":")[0].removesuffix(".py").replace(".", "/")
        path = tmp_path / "work" / f"{stem}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        os.utime(path, (1e9, 1e9))
        return path

    yield write
    for module in [key for key in sys.modules if key.split(".")[0] in ("kit", "single")]:
        del sys.modules[module]


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("on_disk", [True, False])
def test_each_job_runs_its_own_code_and_leaves_nothing(write, tmp_path, name, on_disk):
    path = write(name, version(0))
    assert plugins.load(name).value == 0
    (key,) = sources = plugins.sources([known := plugins.identified(name)])
    search_path = sys.path.copy()
    for number in (1, 2, 1):
        write(name, version(number if on_disk else 0))
        with plugins.provided({key: plugins.Source(version(number), sources[key].path)}):
            assert plugins.load(known).value == number
            assert plugins.load(known) is plugins.load(known)
    assert plugins.load(name).value == (1 if on_disk else 0)
    assert sys.path == search_path
    assert not [key for key in sys.path_importer_cache if str(tmp_path / "temporary") in key]
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]
    assert not os.listdir(tmp_path / "temporary")


@pytest.mark.parametrize("name", NAMES)
def test_a_traceback_shows_the_shipped_lines_after_the_job_has_ended(write, name):
    path = write(name, version(7))
    sources = plugins.sources([name := plugins.identified(name)])
    path.unlink()
    with pytest.raises(KeyError) as raised, plugins.provided(sources):
        plugins.load(name).fail()
    text = "".join(traceback.format_exception(raised.value))
    assert f'{path.name}", line 4, in fail\n    raise KeyError(7)' in text


@pytest.mark.parametrize(
    ("name", "data", "edited"),
    [
        *((name, "../table.txt", False) for name in NAMES),
        ("mine.py:Mine", "../table.txt", True),
        ("kit.parts.mine:Mine", "table.txt", True),
        ("kit.parts.mine:Mine", "../table.txt", True),
    ],
)
def test_code_finds_the_files_beside_it(write, name, data, edited):
    path = write(name, READS.format(data))
    (path.parent / data).write_text("kept")
    sources = plugins.sources([name := plugins.identified(name)])
    if edited:
        write(name, version(0))
    with plugins.provided(sources):
        assert plugins.load(name).value == "kept"
    assert (path.parent / data).read_text() == "kept"
