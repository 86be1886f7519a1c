"""A sweep, reviewed as a user would: `raygge ui`, the link that it prints, and a browser."""

import re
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


def test_the_printed_link_leads_to_the_trials_and_a_plot(page, tiny, tmp_path):
    from playwright.sync_api import expect

    (space := tmp_path / "mine.yaml").write_text(SPACE)
    flags = [*small(tiny, tmp_path), "--name", "demo", "--trials", 3, "--seeds", 2]
    sweep = result_here("tune", "--space", space, *flags)
    assert [row["method"] for row in sweep["controls"]] == [
        "prior",
        "inverted_prior",
        "prior_corrected",
    ]
    with Background([*RAYGGE, "ui", "--out", tmp_path, "--port", free_port()], tmp_path) as server:
        page.goto(server.wait_for(lambda: re.search(r"http://\S+", server.stdout), "the link")[0])
        parent = page.get_by_role("gridcell").filter(has=page.get_by_role("link", name="demo"))
        expect(parent).to_be_visible()
        page.screenshot(path=tmp_path / "opened.png")
        parent.get_by_role("button").click()
        for number in range(3):
            expect(page.get_by_role("link", name=f"trial-{number}")).to_be_visible()
        page.screenshot(path=tmp_path / "runs.png")

        parent.get_by_role("link", name="demo").click()
        expect(page.get_by_role("cell", name="inverted prior")).to_be_attached()
        page.screenshot(path=tmp_path / "overview.png")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("plots", exact=True).click()
        page.get_by_text("history.png", exact=True).click()
        plot = page.locator("img[src^='blob:']").first
        expect(plot).to_be_visible()
        page.wait_for_function("image => image.naturalWidth > 500", arg=plot.element_handle())
        page.screenshot(path=tmp_path / "plot.png")


def test_a_sweep_without_seeds_never_reads_the_test_split(tiny, tmp_path):
    with h5py.File(shutil.copy(tiny.path, tmp_path), "r+") as file:
        del file["splits/test/labels"], file["splits/test/records"]
    (space := tmp_path / "mine.yaml").write_text(SPACE)
    flags = [*small(Dataset(tmp_path), tmp_path / "runs"), "--trials", 3, "--concurrency", 1]
    flags += ["--objective", "val/robust", "--objective", "val/accuracy"]
    done = raygge_here("tune", "--space", space, "--seeds", 0, *flags)
    assert "Warning" not in done.stderr
    assert "Pareto front" in done.stdout
    assert "The test split has not been looked at here." in done.stdout
    assert "not finished" not in done.stdout
