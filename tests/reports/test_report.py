"""`raygge report`, and what each format makes of awkward text."""

import csv
import io
import json
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from raygge.analysis.reading import read_findings
from raygge.cli import run
from raygge.reporting import html, latex, markdown, plots, row_plots, spreadsheet
from raygge.reporting.document import one_line
from raygge.reporting.files import write_report
from raygge.reporting.tables import section
from raygge.results.folder import ResultsFolder
from raygge.results.lock import locked
from tests.commands import require
from tests.release.surface import assert_json_as_promised
from tests.reports.samples import AWKWARD, findings, row

NAMES = st.text(st.sampled_from([*"ab1 _*`[]()<>&|\\~$#!=+-.:/@\"'\n\té中"]), min_size=1).filter(
    str.strip
)


def first_cell(page):
    return re.search(r"<td[^>]*>(.*?)</td>", page)[1]


def copy_of(result, folder):
    return Path(shutil.copytree(result["directory"], folder, ignore=lambda *_: ["checkpoints"]))


@given(NAMES)
@example(AWKWARD)
@example("![x](http://a.example) www.a.example __b__ &amp;")
def test_a_name_stays_text_in_markdown_and_html(name):
    parts = [section(findings([row(name, [1, None])]))]
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(parts))
    for page in (rendered, html.render(parts)):
        assert "<" not in first_cell(page)
        assert unescape(first_cell(page)).strip() == one_line(name).strip()
        note = next(x for x in re.findall("<li>(.*)</li>", page) if "failed:" in x)
        assert unescape(note).strip().startswith(one_line(name).strip())


@pytest.mark.parametrize("name", ["=1+1", "+HQD", "-EM", "@x", "\t=1", '=A1,"b"'])
def test_a_name_is_no_spreadsheet_formula_but_a_negative_number_stays_one(name):
    found = findings([row("base", [5, 6]), row(name, [1, 3])])
    _, record = csv.DictReader(io.StringIO(spreadsheet.render([found])))
    assert record["name"] == "'" + one_line(name)
    assert float(record["test/accuracy difference"]) == -3.5


def test_names_and_answers_stay_text_in_plots():
    name, shares = r"_$\notacommand{$ 中文", {r"$\x$": {r"$\y$": 50.0}}
    found = findings(
        [row("base", [5, 6]), row(name, [1, 3])],
        true_answers={"train": shares, "test": shares},
        predicted_answers={name: shares},
    )
    assert len(plots.draw(found, "", pytest.fail, pdf=True)) == 3
    legend = row_plots.validation_against_test(found).figure.legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["base", name]


def test_a_plot_that_fails_costs_no_table(tmp_path):
    shares = {"is": {"yes": 50.0}}
    found = findings(
        [row("base", [57, 58, 59])],
        true_answers={"train": {}, "test": shares},
        predicted_answers={"base": shares},
    )
    warnings = []
    files = write_report([found], tmp_path, ["md"], warnings.append, pdf=False)
    assert list(files) == ["report.md", "plots/val_against_test.png"]
    assert "58.00 ± 1.00" in files["report.md"].read_text(encoding="utf-8")
    assert [warning.split(":")[0] for warning in warnings] == ["could not draw the plot answers"]


def test_a_report_has_every_format_and_each_plot_as_png_and_pdf(comparison, tmp_path, capsys):
    assert run(["report", comparison["directory"], "--out", str(tmp_path), "--json"]) == 0
    out, err = capsys.readouterr()
    assert not err
    assert_json_as_promised("report", json.loads(out))
    assert json.loads(out)["folders"][0]["results"] == comparison["results"]
    names = ["answers", "differences", "val_against_test"]
    for search in ("1-baseline", "2-mine"):
        names += [f"{search}-{plot}" for plot in ("history", "importance", "slices", "pareto")]
    for name in names:
        assert (tmp_path / f"plots/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"plots/{name}.pdf").read_bytes().startswith(b"%PDF")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall('(?:src|href)="(.{10})', page) == ["data:image"] * len(names)
    score = comparison["results"][1]["metrics"]["test/accuracy"]
    for suffix in ("md", "tex", "html"):
        assert f"{score['mean']:.2f}" in (tmp_path / f"report.{suffix}").read_text(encoding="utf-8")


def test_running_work_is_reported_as_unfinished(ablation, tmp_path, capsys):
    folder = copy_of(ablation, tmp_path / "running")
    (folder / "records" / f"{ablation['results'][0]['keys'][1]}.json").unlink()
    with locked(folder):
        assert run(["report", str(folder), "--format", "csv"]) == 0
    first = next(csv.DictReader(io.StringIO(capsys.readouterr().out)))
    assert (first["n"], first["unfinished"], first["test/accuracy sd"]) == ("1", "1", "")
    assert "This work has not finished" in section(read_findings(ResultsFolder(folder))).notes[0]


def test_other_data_is_never_mixed_in_nor_counted_as_a_look(ablation, tmp_path, capsys):
    first, _, other = (copy_of(ablation, tmp_path / name) for name in "abc")
    setup = (other / "setup.json").read_text()
    (other / "setup.json").write_text(setup.replace(ablation["fingerprint"], "f00d"))
    assert read_findings(ResultsFolder(first)).test_looks == {"here": 6, "in_all": 12}
    assert run(["report", str(first), str(other), "--format", "md"]) == 0
    out, err = capsys.readouterr()
    assert "different datasets" in err
    assert "2 different datasets" in out
    assert re.findall("## Data (.*)", out) == [ablation["fingerprint"], "f00d"]


@pytest.mark.parametrize("damaged", ["outline.json", "records/x.json", "study.db"])
def test_a_damaged_folder_is_named(comparison, tmp_path, capsys, damaged):
    folder = copy_of(comparison, tmp_path / "copy")
    (folder / damaged).write_text("{" * 200)
    assert run(["report", str(folder)]) == 2
    assert str(folder / damaged) in capsys.readouterr().err


def test_a_folder_without_results_is_refused(tmp_path, capsys):
    assert run(["report", str(tmp_path)]) == run(["report", str(tmp_path / "no")]) == 2
    assert "holds no results" in capsys.readouterr().err


def test_latex_compiles_and_shows_names_as_they_are(ablation, comparison, tmp_path):
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    characters = [chr(code) for code in (*range(0x250), *range(0x370, 0x400), 0x2212, 0x1F600)]
    names = ["[a]", "*b", *("".join(characters[n : n + 40]) for n in range(0, len(characters), 40))]
    paths = [Path(result["directory"]) for result in (ablation, comparison)]
    folders = [read_findings(ResultsFolder(path)) for path in paths]
    folders.append(findings([row(name, [1, 2 + n]) for n, name in enumerate(names)]))
    (tmp_path / "report.tex").write_text(latex.render([*map(section, folders)]), encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    text = subprocess.check_output(["pdftotext", "report.pdf", "-"], cwd=tmp_path, text=True)
    for shown in ("=1+1", "<b>50%", "input{a}", "[a]", "*b", "[U+4E2D]"):
        assert shown in text
