import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

from raygge.cli import run
from raygge.data.dataset import Dataset
from raygge.data.importing.draft import open_draft
from raygge.data.importing.feature_files import TsvSource
from raygge.errors import InputError
from tests.data.samples import flags, import_data, pictures, refusal, regions_of, write_tsv
from tests.support import ROOT


@pytest.fixture
def options(tmp_path, questions):
    made = pictures(range(1, 9))
    paths = [write_tsv(tmp_path / "a", made[:5]), write_tsv(tmp_path / "b", made[5:])]
    return {"features": paths, **questions}


@pytest.fixture
def reads(monkeypatch):
    """The images that get read. The first attempt to read image 7 is interrupted."""
    log, read, stops = [], TsvSource.read, ["7"]

    def watched(self, entries):
        for entry, regions in zip(entries, read(self, entries), strict=True):
            if entry.key in stops:
                stops.clear()
                raise KeyboardInterrupt
            log.append(int(entry.key))
            yield regions

    monkeypatch.setattr(TsvSource, "read", watched)
    return log


def interrupt(out, **options):
    assert run(["data", "import", *flags(out=out, **options)]) == 130


def test_an_interrupted_import_resumes_and_never_looks_whole(tmp_path, options, reads):
    out = tmp_path / "out"
    interrupt(out, **options)
    for path in (out, *out.rglob("*.draft")):
        with pytest.raises(InputError):
            Dataset(path)
    resumed = import_data(out, **options)
    assert reads == [1, 2, 3, 4, 5, 6, 7, 8]
    assert [path.name for path in out.iterdir()] == ["dataset.h5"]
    assert resumed.fingerprint == import_data(tmp_path / "whole", **options).fingerprint


def test_only_the_images_of_a_changed_file_are_read_again(tmp_path, options, reads):
    interrupt(tmp_path / "out", **options)
    changed = pictures([6, 7, 8], seed=1)
    os.utime(write_tsv(tmp_path / "b", changed), (1, 1))
    dataset = import_data(tmp_path / "out", **options)
    assert reads == [1, 2, 3, 4, 5, 6, 6, 7, 8]
    assert np.array_equal(regions_of(dataset, 6)[0], changed[0].features)


@pytest.mark.parametrize("change", ["flags", "draft"])
def test_a_draft_that_no_longer_fits_is_made_anew(tmp_path, options, reads, change):
    interrupt(tmp_path / "out", **options)
    if change == "flags":
        options["dtype"] = "float16"
    else:
        (draft,) = tmp_path.rglob("*.draft")
        draft.write_bytes(draft.read_bytes()[:1000])
    dataset = import_data(tmp_path / "out", **options)
    assert dataset.fingerprint == import_data(tmp_path / "whole", **options).fingerprint


KILLED = """
import os, signal, sys
from raygge.cli import run
from raygge.data.importing import draft

def put(self, row, regions, put=draft._Slots.put):
    return os.kill(os.getpid(), signal.SIGKILL) if row == 4 else put(self, row, regions)

draft._SAVE_SECONDS, draft._Slots.put = -1, put
run(sys.argv[1:])
"""


def test_a_killed_import_resumes(tmp_path, options, capsys):
    command = [sys.executable, "-c", KILLED, "data", "import", *flags(out=tmp_path, **options)]
    assert subprocess.run(command, cwd=ROOT, capture_output=True).returncode == -signal.SIGKILL
    resumed = import_data(tmp_path, **options)
    assert "Resuming: 4 of 8 images are done." in capsys.readouterr().err
    assert resumed.fingerprint == import_data(tmp_path / "whole", **options).fingerprint


def test_a_dataset_is_replaced_only_when_asked_and_only_by_a_whole_one(
    tmp_path, questions, options, reads, capsys
):
    first = import_data(tmp_path, **questions).fingerprint
    assert run(["data", "import", *flags(out=tmp_path, **options)]) == 2
    assert "pass --overwrite" in capsys.readouterr().err
    interrupt(tmp_path, overwrite=True, **options)
    assert Dataset(tmp_path).fingerprint == first
    assert import_data(tmp_path, overwrite=True, **options).fingerprint != first


def test_free_disk_is_checked_before_any_feature_is_read(
    tmp_path, options, reads, capsys, monkeypatch
):
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    assert "which has 1.0 kB free" in refusal(capsys, tmp_path / "out", **options)
    assert reads == []


def test_two_imports_cannot_share_a_folder(tmp_path, questions, capsys):
    with open_draft(tmp_path, False):
        assert "another import is writing" in refusal(capsys, tmp_path, **questions)
