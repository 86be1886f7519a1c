"""What a report says: its tables, its colours, and its overview of several folders."""

import csv
import io

import pytest
from matplotlib.colors import to_hex

from raygge.reporting import plots, spreadsheet
from raygge.reporting.figures import Palette, row_of
from raygge.reporting.overview import overview
from raygge.reporting.tables import EVERYTHING, Choice, section
from raygge.reporting.verdict import verdict
from tests.reports.samples import SEARCHED, control, findings, row, sweep


def bold(table):
    return {(table.lines[line][0], table.flat_header[column]) for line, column in table.best}


def test_failed_trials_are_counted_by_cause():
    diverged = "training diverged in epoch {}: loss is not finite. Try a lower learning rate."
    memory = "out of memory: tried to allocate {} GiB\nTraceback"
    errors = [memory.format(1.5), *map(diverged.format, (1, 2, 12)), memory.format(20)]
    part = section(sweep(70, *errors))
    table = next(table for table in part.tables if table.title == "5 of 6 trials failed")
    assert [line[1:] for line in table.lines] == [["2, 3, 4", "3"], ["1, 5", "2"]]


def test_the_main_table_is_the_papers_and_every_term_is_explained():
    rows = [row("a", [40, 42]), row("b", [50, 52])]
    for found, score in zip(rows, (9, 8), strict=True):
        for name in ("test/other", "test/number", "test/yes_no", "test/cgd", "val/other"):
            found["metrics"][name] = {"mean": score, "sd": 1}
    part = section(findings(rows, [control("weak", 45), control("strong", 60, "prior")]))
    main = part.tables[0]
    assert main.header == ["", "All", "Yes/No", "Number", "Other", "In-domain"]
    assert "over 2 seeds" in main.caption
    types = {("a", name) for name in ("Yes/No", "Number", "Other")}
    assert bold(main) == {("b", "All"), ("strong", "All"), *types}
    explained = " ".join(term for term, _ in part.terms)
    for name in ("All (test/accuracy)", "In-domain (val/accuracy)", "test/cgd", "weak", "strong"):
        assert name in explained


def test_a_choice_narrows_the_tables_but_not_the_verdict():
    found = findings([row("a", [1, 2]), row("b", [5, 7]), row("c", [3, 5])], [control("x", 9)])
    part = section(found, Choice(["c", "a", "c"], ["val/accuracy", "test/accuracy"]))
    assert part.tables[0].header == ["", "In-domain", "All"]
    assert [[line[0] for line in table.lines] for table in part.tables] == [["c", "a"], ["c"]]
    assert part.verdict == verdict(found)


@pytest.mark.parametrize("with_all", [True, False])
def test_an_interval_that_covers_the_questions_is_preferred_and_named(with_all):
    found = findings([row("a", [1, 2, 3]), row("b", [6, 8, 10]), row("c", [2, 4, 6])])
    for result in found.results[1 : 3 if with_all else 2]:
        wider = {"interval": [-1.0, 13.0], "p": 0.1, "p_holm": 0.2}
        result["differences"]["test/accuracy"]["with_questions"] = wider
    part = section(found)
    b, c = part.tables[1].lines
    assert b[3:] == ["[-1.00, +13.00]", "0.200"]
    assert c[3].endswith("(seeds only)") != with_all
    drawing = plots.differences(found, Palette([found]))
    assert [-1.0, 13.0] in [list(line.get_xdata()) for line in drawing.figure.axes[0].lines]
    assert all("test images" in text for text in (part.tables[1].caption, drawing.caption))
    record = list(csv.DictReader(io.StringIO(spreadsheet.render([found]))))[1]
    shown = [record[f"test/accuracy {name}"] for name in ("low", "high", "p_holm", "covers")]
    assert shown == ["-1.0", "13.0", "0.2", "seeds and test images"]


def test_a_method_has_one_colour_in_every_plot_and_folder():
    shares = {"is": {"yes": 50.0}}
    answers = {"true_answers": {"train": shares, "test": shares}}
    first = sweep(**answers, predicted_answers={"baseline": shares, "gge (tuned)": shares})
    rows = [row("lmh", [1, 2]), row("gge", [3, 5]), row("baseline", [0, 2])]
    predicted = {found["name"]: shares for found in rows}
    second = findings(rows, predicted_answers=predicted, **answers)
    palette = Palette([first, second])
    seen = {("gge", palette.look(row_of(first.searches[0], first)).colour.lower())}
    for found in (first, second):
        for plot in (plots.validation_against_test, plots.answers):
            legend = plot(found, palette).figure.legends[0]
            for text, mark in zip(legend.get_texts(), legend.legend_handles, strict=True):
                colour = mark.get_color() if hasattr(mark, "get_color") else mark.get_edgecolor()
                seen.add((text.get_text().split(" (")[0], to_hex(colour)))
    assert len(seen) == len(dict(seen)) == len(set(dict(seen).values())) == 5


def test_several_folders_give_one_table_of_methods_by_datasets():
    rows = [row("baseline", [30, 32]), row("gge", [40, None]) | SEARCHED]
    other = findings(rows, [control("c", 5)], kind="compare", fingerprint="f", data_name="vqa")
    table = overview([sweep(controls=[control("c", 7)]), other], EVERYTHING).tables[0]
    assert table.flat_header == ["", "slake-cp: All", "vqa: All"]
    assert table.lines == [
        ["baseline", "21.00 ± 1.00", "31.00 ± 1.41"],
        ["gge (tuned)", "52.00 ± 2.00*", "40.00 (1 of 2 seeds)"],
        ["gge (defaults)", "61.00 ± 1.00", "-"],
        ["c", "7.00", "5.00"],
    ]
    assert bold(table) == {("gge (defaults)", "slake-cp: All"), ("gge (tuned)", "vqa: All")}
    chosen = overview([sweep(), other], Choice(["gge (tuned)"], ["val/accuracy"])).tables[0]
    assert chosen.flat_header == ["", "slake-cp: In-domain", "vqa: In-domain"]
    assert chosen.lines == [["gge (tuned)", "80.00 ± 0.00", "80.00 (1 of 2 seeds)"]]


def test_the_overview_says_once_for_each_dataset_that_a_row_failed():
    rows = [row("baseline", [30, 32]), row("gge", [40, 40]) | {"constant": [1, 2]}]
    other = findings(rows, fingerprint="f", data_name="vqa")
    choice = Choice(["gge"], ["val/accuracy", "test/accuracy"])
    [line] = overview([sweep(), other], choice).tables[0].lines
    assert ["(failed)" in cell for cell in line[-2:]] == [True, False]


def test_the_overview_neither_hides_nor_mixes_scores():
    def folder(name, score, **more):
        rows = [row("baseline", [1]), row("gge", [score]) | SEARCHED]
        return findings(rows, name=name, data_name="d", **more)

    def names(*folders):
        return [line[0] for line in overview(folders, EVERYTHING).tables[0].lines]

    a = folder("a", 5, presets=["small"])
    assert names(a, folder("b", 5)) == ["baseline", "gge (tuned)"]
    assert names(a, folder("b", 6, presets=["small"]))[1:] == ["gge (tuned) [a]", "gge (tuned) [b]"]
    assert names(a, folder("b", 6, presets=["paper"]))[2] == "gge (tuned) [preset paper]"
    assert len({*names(a, folder("a", 6, presets=["small"]))}) == 3
    part = overview([a, folder("b", 9, oracle=True)], EVERYTHING)
    assert part.tables[0].lines[2][0] == "gge (tuned) (ORACLE)"
    assert bold(part.tables[0]) == {("gge (tuned)", "All")}
    assert '"gge (tuned)" from a has the highest' in part.verdict[0]
    shifted = overview([a, folder("b", 9, dev_from_test=0.1)], EVERYTHING)
    assert shifted.tables[0].spans == [("d", 1), ("d (10% of test as dev)", 1)]


def test_two_versions_of_a_method_share_no_line_even_on_different_data():
    def folder(data, code, **more):
        return findings([row("mine", [1]) | {"code": code}], fingerprint=data, **more)

    def names(*folders):
        return [line[0] for line in overview(folders, EVERYTHING).tables[0].lines]

    assert names(folder("a", "111"), folder("b", "111")) == ["mine"]
    apart = names(folder("a", "111"), folder("b", "222"))
    assert apart == ["mine [version 111]", "mine [version 222]"]
    assert names(folder("a", "111"), folder("b", "111", oracle=True))[1] == "mine (ORACLE)"
