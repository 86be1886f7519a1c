"""A sweep, reviewed as a user would: `raygge ui`, the link that it prints, and a browser."""

import contextlib
import json
import re
import shlex
import shutil

import h5py
import pytest

from raygge.data.dataset import Dataset
from tests.commands import (
    RAYGGE,
    Background,
    free_port,
    raygge_here,
    require,
    result_here,
    small,
)
from tests.reports.samples import SPACE

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        found = browser.new_page(viewport={"width": 1500, "height": 1000})
        found.set_default_timeout(90_000)
        found.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield found
        browser.close()


@contextlib.contextmanager
def reviewing(page, command, folder):
    """Run the `ui` command that a sweep printed, and open the link that this prints."""
    with Background([*RAYGGE, *command, "--port", free_port()], folder) as server:
        page.goto(server.wait_for(lambda: re.search(r"http://\S+", server.stdout), "the link")[0])
        yield


def expect_the_winner_first(page, best):
    from playwright.sync_api import expect

    first = page.locator("[role=row][row-index='0']")
    expect(first.get_by_role("link", name=f"trial-{best['number']} (best)")).to_be_visible()
    shown = first.locator("[col-id*=objective]").inner_text()
    assert float(shown.rstrip(".")) == pytest.approx(best["values"][0], abs=1e-3)
    rate = first.locator("[col-id*='train.learning_rate']").inner_text()
    assert float(rate) == best["params"]["train.learning_rate"]


def test_the_printed_link_opens_on_the_winner_also_after_a_move(page, tiny, tmp_path):
    from playwright.sync_api import expect

    flags = [*small(tiny, tmp_path / "runs"), "--name", "demo", "--trials", 4, "--seeds", 1]
    printed = raygge_here("tune", "--space", "hqd_em", "--set", "train.epochs=2", *flags).stdout
    best = json.loads((tmp_path / "runs/demo/result.json").read_text())["best"]
    assert f"{best['values'][0]:.2f}" in printed
    newer = ["train", "--method", "baseline", "--set", "train.epochs=1"]
    result_here(*newer, *small(tiny, tmp_path / "runs"))
    command = shlex.split(printed.splitlines()[-1])
    with reviewing(page, command[command.index("ui") :], tmp_path):
        expect_the_winner_first(page, best)
        for number in range(4):
            expect(page.get_by_role("link", name=f"trial-{number}")).to_be_visible()
        page.screenshot(path=tmp_path / "opened.png")
        page.locator("label:has(input[value=CHART])").click()
        expect(page.locator(".parcoords .dimension").first).to_be_attached()
        page.screenshot(path=tmp_path / "parallel.png")

    (tmp_path / "laptop").mkdir()
    moved = (tmp_path / "runs/demo").rename(tmp_path / "laptop/renamed")
    shutil.rmtree(tmp_path / "runs")
    with reviewing(page, ["ui", moved], tmp_path):
        expect_the_winner_first(page, best)
        page.goto(re.sub(r"\?.*=trials(-\w+).*", r"?viewStateShareKey=results\1", page.url))
        page.reload()
        page.get_by_role("gridcell").get_by_role("link", name="renamed").click()
        expect(page.get_by_role("cell", name="inverted prior").first).to_be_attached()
        page.screenshot(path=tmp_path / "overview.png")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("plots", exact=True).click()
        page.get_by_text("history.png", exact=True).click()
        plot = page.locator("img[src^='blob:']").first
        expect(plot).to_be_visible()
        page.wait_for_function("image => image.naturalWidth > 500", arg=plot.element_handle())
    assert not (tmp_path / "runs").exists()


def test_a_sweep_without_seeds_never_reads_the_test_split(tiny, tmp_path):
    with h5py.File(shutil.copy(tiny.path, tmp_path), "r+") as file:
        del file["splits/test/labels"], file["splits/test/records"]
    (space := tmp_path / "mine.yaml").write_text(SPACE)
    flags = [*small(Dataset(tmp_path), tmp_path / "runs"), "--trials", 3, "--concurrency", 1]
    flags += ["--objective", "val/robust", "--objective", "val/accuracy"]
    done = raygge_here("tune", "--space", space, "--seeds", 0, *flags)
    assert "Warning" not in done.stderr
    assert "Pareto front" in done.stdout
    (page,) = tmp_path.glob("runs/*/report/report.md")
    assert "The test split has not been looked at here." in page.read_text(encoding="utf-8")
    assert "not finished" not in done.stdout
