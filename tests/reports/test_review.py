"""A sweep, reviewed as a user would: `raygge ui`, the link that it prints, and a browser."""

import json
import re
import shlex
import shutil

import h5py
import pytest

from raygge.data.dataset import Dataset
from raygge.tracking.views import first_view, runs_page
from tests.commands import (
    RAYGGE,
    Background,
    free_port,
    raygge_here,
    require,
    small,
)
from tests.driver.simulation import RATE, Lab
from tests.reports.samples import SPACE
from tests.tracking.support import Review

pytestmark = pytest.mark.slow


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "needs Chromium on the PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        found = browser.new_page(viewport={"width": 1400, "height": 1000})
        found.set_default_timeout(90_000)
        found.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        yield found
        browser.close()


def expect_the_winner_first(page, best):
    from playwright.sync_api import expect

    first = page.locator("[role=row][row-index='0']")
    expect(first.get_by_role("link", name=f"trial-{best['number']} (best)")).to_be_visible()
    shown = first.locator("[col-id*=objective]").inner_text()
    assert float(shown.rstrip(".")) == pytest.approx(best["values"][0], abs=1e-3)
    rate = first.locator("[col-id*='`lr`']").inner_text()
    assert float(rate) == best["params"]["train.learning_rate"]


def expect_readable_charts(page):
    from playwright.sync_api import expect

    expect(page.get_by_text("val/contrary", exact=True).first).to_be_visible()
    labels = page.locator(".parcoords").first.locator(".dimension .label")
    expect(labels.last).to_contain_text("objective")
    assert 3 <= labels.count() <= 7
    assert not [
        text for text in page.locator(".dimension .label").all_text_contents() if "..." in text
    ]


def test_the_link_alone_gets_in_and_shows_each_folder_as_it_is_now(
    page, tiny, tmp_path, without_ray
):
    """One test has all of it, since a server and a browser are slow to start."""
    from playwright.sync_api import expect

    def simulated(name):
        review = Review(Lab(tiny, out))
        review.lab.folder = review.lab.request.folder(name)
        return review

    def visit(review, what="trials"):
        view = first_view(review.lab.folder.experiment()).replace("trials", what)
        page.goto(server + runs_page(review.number, view))

    out = tmp_path / "laptop"
    winner = (interrupted := simulated("interrupted")).extend_elsewhere(12)
    interrupted.interrupt_recording()
    (copied := simulated("copied")).run(RATE, 2, seeds=1)
    (killed := simulated("killed")).kill_driver()

    # A real sweep, which is then moved and renamed.
    flags = [*small(tiny, tmp_path / "runs"), "--name", "demo", "--trials", 4, "--seeds", 1]
    printed = raygge_here("tune", "--space", "hqd_em", "--set", "train.epochs=2", *flags).stdout
    assert shlex.split(printed.splitlines()[-1])[-2:] == ["ui", str(tmp_path / "runs/demo")]
    best = json.loads((tmp_path / "runs/demo/result.json").read_text())["best"]
    moved = (tmp_path / "runs/demo").rename(out / "renamed")
    shutil.rmtree(tmp_path / "runs")

    with Background([*RAYGGE, "ui", moved, "--port", free_port()], tmp_path) as ui:
        found = ui.wait_for(lambda: re.search(r"(http://[\d.:]+)/\S+\n", ui.stdout), "the link")
        link, server = found[0].strip(), found[1]
        runs = f"{server}/ajax-api/2.0/mlflow/experiments/get?experiment_id=1"
        for refused in (runs, f"{server}/?token=wrong", server):
            assert page.goto(refused).status == 403
        assert page.request.post(f"{server}/api/2.0/mlflow/runs/delete").status == 403
        page.screenshot(path=tmp_path / "refused.png")

        page.goto(link)
        expect_the_winner_first(page, best)
        assert "token" not in page.url
        assert page.request.get(runs).ok
        assert page.request.get(runs, headers={"Origin": "http://127.0.0.1:1"}).status == 403
        page.screenshot(path=tmp_path / "opened.png")
        page.get_by_role("link", name="(best)").click()
        expect(page.get_by_role("tab", name="Artifacts")).to_be_visible()
        page.go_back()
        expect_the_winner_first(page, best)
        page.locator("label:has(input[value=CHART])").click()
        expect_readable_charts(page)
        page.reload()
        expect_readable_charts(page)
        page.screenshot(path=tmp_path / "charts.png")

        visit(interrupted)
        expect_the_winner_first(page, winner)
        visit(killed)
        expect(page.get_by_role("link", name="trial-1 (interrupted)")).to_be_visible()
        page.screenshot(path=tmp_path / "killed.png")
        assert "Recording copied" not in ui.stderr
        winner = copied.extend_elsewhere(12)  # This comes while the server runs.
        ui.wait_for(lambda: len(copied.view("trials")) == 12, "the new trials")
        visit(copied)
        expect_the_winner_first(page, winner)
        page.screenshot(path=tmp_path / "copied.png")

        page.goto(re.sub(r"=trials", "=results", link))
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
