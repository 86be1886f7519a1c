"""What a report hands to a paper: the main table, a file for each table, and figures."""

import itertools
import re
import shutil
import subprocess

import pytest

from raygge.errors import InputError
from raygge.reporting import plots
from raygge.reporting.overview import overview
from raygge.reporting.report_files import write_report
from raygge.reporting.tables import Choice, section
from tests.commands import require
from tests.reports.samples import AWKWARD, control, findings, row

PAPER = r"""\documentclass[10pt,twocolumn]{article}
\usepackage[textwidth=6.875in,columnsep=0.3125in]{geometry}
\usepackage{booktabs,graphicx}
\begin{document}
Table~\ref{tab:overview:main}.
\input{tables/main}
\input{tables/vqa-differences}
\end{document}
"""


def folder(name, *types):
    rows = [row("baseline", [20, 21, 22]), row("gge", [50, 52, 54]), row(AWKWARD, [30, 32, 33])]
    for found in rows:
        for kind in types:
            found["values"][f"test/{kind}"] = found["values"]["test/accuracy"]
            found["metrics"][f"test/{kind}"] = found["metrics"]["test/accuracy"]
    controls = [control("inverted prior", 45)]
    return findings(rows, controls, name=name, fingerprint=name, data_name=name)


def test_the_main_table_goes_into_a_two_column_paper_as_it_is(tmp_path, said):
    require(shutil.which("pdflatex") and shutil.which("pdftotext"), "needs pdflatex and pdftotext")
    choice = Choice(reference="gge", labels=[r"gge=GGE ($\alpha=1$)"])
    folders = [folder("vqa", "yes_no", "number", "other"), folder("slake", "open", "closed")]
    write_report(choice.applied(folders), tmp_path, ["latex"], choice=choice)
    assert not said
    main = (tmp_path / "tables/main.tex").read_text()
    assert main.count(r"\begin{table*}") == 1
    assert r"& \multicolumn{4}{c}{vqa} & \multicolumn{3}{c}{slake}" in main
    assert "& All & Yes/No & Number & Other & All & Open & Closed" in main
    assert r"GGE ($\alpha=1$) & \textbf{52.00}" in main
    assert r"\input{a}" not in main
    assert main.index(r"\midrule" + "\ninverted prior")
    marks = [line.count("dagger") for line in main.splitlines() if " & " in line]
    assert marks == [0, 0, 7, 0, 7, 0]
    (tmp_path / "paper.tex").write_text(PAPER)
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
    text = subprocess.check_output(["pdftotext", "paper.pdf", "-"], cwd=tmp_path, text=True)
    assert re.search(r"GGE \(α ?= ?1\)", text)


def test_a_control_can_be_the_reference():
    (found,) = Choice(reference="inverted prior").applied([folder("vqa")])
    main, differences = section(found).tables
    assert [line[1][-1] for line in main.lines[:3]] == ["†", "*", "†"]
    assert [line[2] for line in differences.lines] == ["-24.00", "+7.00", "-13.33"]


def test_a_label_names_a_row_that_has_an_equals_sign_and_a_wrong_one_is_refused():
    folders = [findings([row("a", [1]), row("a=1", [2])])]
    (found,) = Choice(labels=["a=1=$x=1$"]).applied(folders)
    assert found.labels == {"a=1": "$x=1$"}
    for wrong in (Choice(labels=["b=B"]), Choice(reference="b")):
        with pytest.raises(InputError, match="unknown row 'b'"):
            wrong.applied(folders)
    with pytest.raises(InputError, match="ROW=TEXT"):
        Choice(labels=["a"]).applied(folders)


def study(**grid):
    settings = {
        ", ".join(f"{key}={value}" for key, value in zip(grid, values, strict=True)): {
            f"method.{key}": value for key, value in zip(grid, values, strict=True)
        }
        for values in itertools.product(*grid.values())
    }
    rows = [row(name, [number, number + 2]) for number, name in enumerate(settings)]
    return findings(rows, settings=settings)


def test_a_grid_is_drawn_as_a_curve_or_a_heat_map():
    (axis,) = plots.grid(study(weight=[1, 0.01, 0.1])).figure.axes
    assert axis.lines[0].get_xydata().tolist() == [[0.01, 2], [0.1, 3], [1, 1]]
    assert axis.get_xscale() == "log"
    (axis,) = plots.grid(study(loss=["bce", "sxce"], weight=[0, 1, 2])).figure.axes
    assert axis.images[0].get_array().tolist() == [[1, 2, 3], [4, 5, 6]]
    assert plots.grid(folder("vqa")) is None


def test_an_ablation_shows_what_each_row_changed():
    (table,) = section(study(loss=["bce", "sxce"], weight=[0, 1])).details
    changed = ["method.weight=1", "method.loss=sxce", "method.loss=sxce, method.weight=1"]
    assert [line[1] for line in table.lines] == changed


def test_two_forms_of_another_method_are_told_apart():
    gge = {"method.name": "gge", "method.biases": "dq"}
    settings = {"base": {"method.name": "baseline"}}
    settings |= {form: gge | {"method.schedule": form} for form in ("iter", "tog")}
    (table,) = section(findings([row(name, [1]) for name in settings], settings=settings)).details
    assert table.lines[1] == ["tog", "method.name=gge, method.schedule=tog"]


def test_the_caption_names_a_dataset_that_lacks_the_reference():
    other = findings([row("lmh", [1, 2, 3])], fingerprint="f", data_name="slake")
    (main, _) = overview([folder("vqa"), other], Choice(reference="gge")).tables
    assert "over 3 seeds" in main.caption
    assert "worse than gge, at a Holm p under 0.05. Nothing is marked on slake" in main.caption
