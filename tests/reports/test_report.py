"""`raygge report`, and what each format makes of awkward text."""

import csv
import io
import json
import re
import shutil
import subprocess
from collections import Counter
from html import unescape
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from raygge import api
from raygge.analysis.findings import read_findings
from raygge.cli import run
from raygge.driver.run_results import Failed
from raygge.reporting import html, latex, markdown, plots, spreadsheet
from raygge.reporting.figures import Palette
from raygge.reporting.report_files import write_report
from raygge.reporting.tables import Choice, section
from raygge.reporting.wording import one_line
from raygge.results.folder import ResultsFolder
from raygge.results.lock import locked
from tests.commands import raygge_here, require
from tests.driver.simulation import RATE
from tests.reports.samples import AWKWARD, findings, row, search

NAMES = st.text(st.sampled_from([*"ab1 _*`[]()<>&|\\~$#!=+-.:/@\"'\n\té中"]), min_size=1).filter(
    str.strip
)


def first_cell(page):
    return re.search(r"<td[^>]*>(.*?)</td>", page)[1]


def typeset(sections, folder):
    """The text of the compiled LaTeX, as it is laid out."""
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    (folder / "report.tex").write_text(latex.render(sections), encoding="ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "report.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    command = ["pdftotext", "-layout", "report.pdf", "-"]
    return subprocess.check_output(command, cwd=folder, text=True)


def copy_of(result, folder):
    return Path(shutil.copytree(result["directory"], folder, ignore=lambda *_: ["checkpoints"]))


@given(NAMES)
@example(AWKWARD)
@example("![x](http://a.example) www.a.example __b__ &amp;")
def test_a_name_stays_text_in_markdown_and_html(name):
    parts = [section(findings([row(name, [1, None])]))]
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(markdown.render(parts, {}))
    for page in (rendered, html.render(parts, {})):
        assert "<" not in first_cell(page)
        assert unescape(first_cell(page)).strip() == one_line(name).strip()
        note = next(x for x in re.findall("<li>(.*)</li>", page) if "seed 2, failed:" in x)
        assert unescape(note).strip().startswith(one_line(name).strip())
        assert f'"{one_line(name)}" has a test accuracy' in unescape(
            re.search("<li>(.*)</li>", page)[1]
        )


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
    assert len(plots.draw(found, Palette([found]), "")) == 3
    legend = plots.validation_against_test(found, Palette([found])).figure.legends[0]
    assert [text.get_text() for text in legend.get_texts()] == ["base", name]


def test_a_plot_that_fails_costs_no_table(tmp_path, said):
    shares = {"is": {"yes": 50.0}}
    found = findings(
        [row("base", [57, 58, 59])],
        true_answers={"train": {}, "test": shares},
        predicted_answers={"base": shares},
    )
    files = write_report([found], tmp_path, ["md"])
    assert list(files) == ["report.md", "plots/val_against_test.png", "plots/val_against_test.pdf"]
    assert "58.00 ± 1.00" in files["report.md"].read_text(encoding="utf-8")
    assert [warning.split(": ")[1] for warning in said] == ["could not draw the plot answers"]


def test_a_report_has_every_format_and_each_plot_as_png_and_pdf(comparison, tmp_path, capsys):
    assert run(["report", comparison["directory"], "--out", str(tmp_path), "--json"]) == 0
    out, err = capsys.readouterr()
    assert not err
    assert json.loads(out)["folders"][0]["results"] == comparison["results"]
    names = ["answers", "differences", "val_against_test"]
    for stem in ("1-baseline", "2-mine"):
        names += [f"{stem}-{plot}" for plot in ("history", "slices", "pareto")]
    for name in names:
        assert (tmp_path / f"plots/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (tmp_path / f"plots/{name}.pdf").read_bytes().startswith(b"%PDF")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert re.findall('src="(.{10})', page) == ["data:image"] * len(names)
    linked = {"report.tex", "report.csv", *(f"plots/{name}.pdf" for name in names)}
    assert set(re.findall('href="([^#].*?)"', page)) == linked
    score = comparison["results"][1]["metrics"]["test/accuracy"]
    for suffix in ("md", "tex", "html"):
        assert f"{score['mean']:.2f}" in (tmp_path / f"report.{suffix}").read_text(encoding="utf-8")


def test_the_first_report_links_its_figures_and_the_winners_settings(comparison):
    report = Path(comparison["directory"], "report")
    links = re.findall('href="([^#].*?)"', (report / "report.html").read_text(encoding="utf-8"))
    assert {"../best/mine.yaml", "plots/differences.pdf"} <= set(links)
    assert all((report / link).is_file() for link in links)


def test_notebooks_get_each_rows_settings(ablation):
    frame = api.load_results(ablation["directory"]).set_index("name")
    assert frame.loc[AWKWARD, "method.biases"].tolist() == ["d", "d"]
    assert frame.loc[AWKWARD, "seed"].tolist() == [1, 2]


def test_a_table_of_only_a_failed_row_is_still_about_test(ablation):
    found = read_findings(ResultsFolder(Path(ablation["directory"])))
    main = section(found, Choice(["broken"])).tables[0]
    assert main.title.startswith("Test accuracy")
    assert (main.header, main.lines) == (["", "n", "All"], [["broken", "0 (2 failed)", "-"]])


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
    setup = (other / "experiment.json").read_text()
    (other / "experiment.json").write_text(setup.replace(ablation["fingerprint"], "f00d"))
    assert read_findings(ResultsFolder(first)).test_looks == {"here": 6, "in_all": 12}
    assert run(["report", str(first), str(other), "--format", "md"]) == 0
    out = capsys.readouterr().out
    assert "2 different datasets" in out
    heading = next(line for line in out.splitlines() if line.startswith("|"))
    assert [*dict.fromkeys(re.findall(r"\((\w+)\)", heading))] == [
        ablation["fingerprint"][:8],
        "f00d",
    ]


def test_rows_and_columns_are_chosen_by_flag_or_keyword(ablation, tmp_path, capsys):
    given = ["report", ablation["directory"], "--format", "csv", "--out", str(tmp_path)]
    assert run([*given, "--row", "twins"]) == run([*given, "--column", "test/othre"]) == 2
    errors = capsys.readouterr().err
    assert "unknown row 'twins'. Did you mean 'twin'?" in errors
    assert "unknown column 'test/othre'. Did you mean 'test/other'?" in errors
    with pytest.raises(api.InputError, match="unknown format 'tex'"):
        api.report(ablation["directory"], format="tex", out=tmp_path)
    assert not list(tmp_path.iterdir())

    chosen = {"row": ["twin", "inverted prior", "GGE-DQ"], "column": "test/other"}
    result = api.report(ablation["directory"], format="latex", out=tmp_path, **chosen)
    assert len(result["folders"][0]["results"]) == len(ablation["results"])
    main = (tmp_path / "report.tex").read_text().split(r"\toprule")[1].split(r"\bottomrule")[0]
    lines = [line.split(" & ") for line in main.splitlines() if " & " in line]
    assert lines[0] == ["", r"Other \\"]
    assert [name for name, _ in lines[1:]] == ["twin", "GGE-DQ", "inverted prior"]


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
    characters = [chr(code) for code in (*range(0x250), *range(0x370, 0x400), 0x2212, 0x1F600)]
    names = [
        "[a]",
        "*b",
        "a --flag",
        *("".join(characters[n : n + 40]) for n in range(0, len(characters), 40)),
    ]
    paths = [Path(result["directory"]) for result in (ablation, comparison)]
    folders = [read_findings(ResultsFolder(path)) for path in paths]
    folders.append(findings([row(name, [1, 2 + n]) for n, name in enumerate(names)]))
    text = typeset([*map(section, folders)], tmp_path)
    for shown in ("=1+1", "<b>50%", "input{a}", "[a]", "*b", "a --flag", "[U+4E2D]"):
        assert shown in text


@pytest.mark.parametrize("types", [3, 12])
def test_latex_shows_every_cell_of_200_rows(tmp_path, types):
    rows = [row(f"r{n}, loss=sxce, learning rate=0.001, biases=dq", [n, n + 1]) for n in range(200)]
    for found in rows:
        found["metrics"] |= {f"test/t{n}": {"mean": 700 + n, "sd": 1} for n in range(types)}
    text = typeset([section(findings(rows))], tmp_path)
    assert "Overfull" not in (tmp_path / "report.log").read_text(errors="replace")
    assert all(re.search(rf"^ *r{n}, .* {n}\.50\b", text, re.MULTILINE) for n in range(200))
    assert [text.count(f"{700 + n}.00") for n in range(types)] == [200] * types
    assert ("further columns" in text) == (types > 3)


def test_latex_has_distinct_labels_and_the_best_in_bold_but_no_advice():
    remarks = [
        "Val sees no shift. Add `--dev-from-test 0.05`. It has 9 questions.",
        "The paper trained on all of train, and these runs did not: see --reproduce.",
        '"a. B `--x`" is a name.',
    ]
    rows = [row("a", [1, 3]), row("b", [5, 7])]
    found = findings(rows, remarks=remarks, baseline="a", searches=[search(70)])
    text = latex.render([section(found), section(found)])
    labels = re.findall(r"\\label{(.*)}", text)
    assert len(set(labels)) == len(labels) == text.count(r"\begin{table")
    assert labels[0] == "tab:example:main"
    assert re.findall(r"\\textbf{([\d.]+)}", text) == ["6.00"] * 2
    for kept in (
        "Val sees no shift. It has 9 questions.",
        "runs did not.",
        "is a name.",
        "untuned.",
    ):
        assert kept in text
    assert not re.search("dev-from-test|reproduce|raygge compare", text)


def test_a_report_counts_and_draws_failed_and_pruned_trials(lab, tmp_path):
    faults = iter([None, None, Failed("it diverged")])
    space = RATE + "search: {pruner: median, startup_trials: 2, grace_epochs: 1}"
    runs = lab.run(lab.sweep(space, 10, seeds=2), fault=lambda: next(faults, None))
    states = Counter(run.state for run in runs if run.search)
    assert states["pruned"] > 0
    done = raygge_here("report", lab.folder.path, "--format=md")
    assert done.stdout.count("| pruned |") == states["pruned"]
    assert "1 of 10 trials failed" in done.stdout
    assert "it diverged" in done.stdout
    assert "Warning" not in done.stderr
    assert (lab.folder.report / "plots/history.pdf").exists()
