"""The HTML report in a browser."""

import shutil

import pytest

from raygge.reporting import html
from raygge.reporting.document import Plot, Section
from raygge.reporting.overview import overview
from raygge.reporting.tables import EVERYTHING, section
from tests.commands import require
from tests.reports.samples import findings, row

pytestmark = pytest.mark.slow

_OUT_OF_SIGHT = """[...document.querySelectorAll("td, th, li, dd, h1, h2")]
    .filter(e => e.getBoundingClientRect().right > innerWidth || e.scrollWidth > e.clientWidth + 1)
    .map(e => e.textContent)"""


def test_a_phone_hides_no_cell_and_says_when_a_plot_goes_on():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    require(chromium, "needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    folders = []
    for types in (0, 3, 9):
        rows = [row("base", [57, 58, 59]), row("a_very_long_name_" * 5, [100, None, 60])]
        for found in rows:
            found["metrics"] |= {f"test/type_{n}": {"mean": 100, "sd": 12} for n in range(types)}
        folders.append(findings(rows, fingerprint=str(types), data_name=f"vqa_cp_sample_{types}"))
    wide = Section("plots", "", [], [], plots=[Plot("answers", "Answers", "", 10, b"", b"")])
    text = html.render([overview(folders, EVERYTHING), *map(section, folders), wide], {})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.set_content(text)
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        assert page.evaluate(_OUT_OF_SIGHT) == []
        assert page.get_by_text("Scroll sideways").is_visible()
        browser.close()
