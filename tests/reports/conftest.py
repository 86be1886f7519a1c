"""One real ablation and one real comparison, which these tests share."""

import pytest

from tests.commands import result_here, small
from tests.reports.samples import SPACE, study_text


@pytest.fixture(scope="session")
def ablate_command(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("my study")
    (folder / "study.yaml").write_text(study_text(), encoding="utf-8")
    return ["ablate", "--study", str(folder / "study.yaml"), *small(tiny, folder / "runs")]


@pytest.fixture(scope="session")
def ablation(ablate_command):
    return result_here(*ablate_command, "--seeds", 2)


@pytest.fixture(scope="session")
def comparison(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    (folder / "mine.yaml").write_text(SPACE)
    flags = ["--trials", 4, "--seeds", 2, "--set", "method.shortcut_hidden_size=16"]
    flags += ["--objective", "val/robust", "--objective", "val/accuracy"]
    return result_here("compare", "--space", folder / "mine.yaml", *small(tiny, folder), *flags)
