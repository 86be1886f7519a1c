"""What a report says: its finding, its tables, its colours, and its overview of several folders."""

import csv
import io
from dataclasses import replace

import optuna
import pytest
from matplotlib.colors import to_hex

from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import scored
from raygge.reporting import plots, spreadsheet
from raygge.reporting.overview import overview
from raygge.reporting.plots import Palette
from raygge.reporting.summary import finding
from raygge.reporting.tables import EVERYTHING, Choice, section
from raygge.results.ranking import Rule
from raygge.results.run import Run
from tests.reports.samples import findings, row

SEARCHED = {"search": {"trials": 4, "epochs": 8, "seconds": 1.0}}


def control(name, score, method="inverted_prior"):
    return scored(name, method, [{"test/accuracy": score, "val/accuracy": 10.0}])


def search(*outcomes):
    """A number is a trial's score, and a text is the error that it failed with."""
    runs = [
        Run(
            f"trial-{number}",
            "search",
            {"train.epochs": 4},
            "never",
            state="failed" if isinstance(outcome, str) else "complete",
            metrics={} if isinstance(outcome, str) else {"val/accuracy": outcome},
            error=outcome if isinstance(outcome, str) else None,
            search="search",
            number=number,
            params={"method.knob": number / 2},
        )
        for number, outcome in enumerate(outcomes)
    ]
    study, by_key = optuna.create_study(study_name="search"), {run.key: run for run in runs}
    return SearchOutcome(study, by_key, ["val/accuracy"], Rule("val/accuracy"), {})


def sweep(*trials, **more):
    rows = [row("baseline", [20, 21, 22]), row("gge (tuned)", [50, 52, 54]) | SEARCHED]
    rows.append(row("gge (defaults)", [60, 61, 62]))
    settings = {found["name"]: {"train.epochs": 4} for found in rows}
    about = {"kind": "tune", "data_name": "slake-cp", "presets": ["small"], "settings": settings}
    return findings(rows, searches=[search(*trials or [70])], **about | more)


def lines(table):
    return [list(line) for group in table.groups for line in group]


def bold(table):
    return {(lines(table)[line][0], table.header[column]) for line, column in table.best}


def test_a_sweep_opens_with_its_data_its_winner_and_the_controls():
    controls = [control("low", 10), control("near", 51), control("high", 52)]
    assert finding(sweep(70, 75, 72, controls=controls)) == [
        'On slake-cp, with preset small and 4 epochs, "gge (tuned)" has a test accuracy of '
        "52.00 ± 2.00 over 3 seeds.",
        '"gge (tuned)" is 31.00 points above the reference, "baseline" (95% interval +28.52 to '
        "+33.48, over seeds only).",
        '"gge (tuned)" does not beat the control "high" (52.00). It is above the control "near" '
        '(51.00), but not clearly. It beats "low" (10.00).',
        "Of 3 trials, trial 1 won with val/accuracy 75.00. Its settings are method.knob=0.5.",
    ]


def test_an_ablation_opens_with_its_best_row_and_what_sets_it_apart():
    shared = {"method.name": "gge", "train.batch_size": 64}
    settings = {
        "a": shared | {"method.biases": "d", "train.epochs": 2},
        "b": shared | {"method.biases": "q", "train.epochs": 5},
    }
    found = findings([row("a", [40, None]), row("b", [50])], [control("c", 9)], settings=settings)
    first, _, controls, failed, last = finding(found)
    assert first.startswith('On dataset abc, with 2 to 5 epochs, "b" has the highest test accuracy')
    assert controls == '"b" is, on one seed, above every control: "c" (9.00).'
    assert failed == '1 of the rows\' 3 runs failed, in "a".'
    assert last == '"b" has method.name=gge, method.biases=q, train.epochs=5.'


def test_work_without_rows_still_has_a_finding():
    untested = replace(sweep(70, 60), results=[], oracle=True, finished=False)
    oracle, unfinished, first, trial = finding(untested)
    assert oracle.startswith("ORACLE")
    assert "not finished" in unfinished
    assert first.endswith("4 epochs, the best trial has no score on fresh seeds.")
    assert "trial 0 leads" in trial
    assert finding(replace(sweep("no memory"), results=[])) == [
        "On slake-cp, with preset small, no run has finished.",
        '1 of 1 trial failed, with the error "no memory".',
    ]


def test_failed_trials_are_counted_by_cause():
    diverged = "training diverged in epoch {}: loss is not finite. Try a lower learning rate."
    memory = "out of memory: tried to allocate {} GiB\nTraceback"
    errors = [memory.format(1.5), *map(diverged.format, (1, 2, 12)), memory.format(20)]
    part = section(sweep(70, *errors))
    assert (
        '5 of 6 trials failed: 3 with "training diverged: loss is not finite" and 2 with "out of '
        'memory: tried to allocate 1.5 GiB".'
    ) in part.finding
    table = next(table for table in part.tables if table.title == "5 of 6 trials failed")
    assert [line[1:] for line in lines(table)] == [["2, 3, 4", "3"], ["1, 5", "2"]]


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


def test_a_choice_narrows_the_tables_but_not_the_finding():
    found = findings([row("a", [1, 2]), row("b", [5, 7]), row("c", [3, 5])], [control("x", 9)])
    part = section(found, Choice(["c", "a", "c"], ["val/accuracy", "test/accuracy"]))
    assert part.tables[0].header == ["", "In-domain", "All"]
    assert [[line[0] for line in lines(table)] for table in part.tables] == [["c", "a"], ["c"]]
    assert part.finding == finding(found)


@pytest.mark.parametrize("with_all", [True, False])
def test_an_interval_that_covers_the_questions_is_preferred_and_named(with_all):
    found = findings([row("a", [1, 2, 3]), row("b", [6, 8, 10]), row("c", [2, 4, 6])])
    for result in found.results[1 : 3 if with_all else 2]:
        wider = {"interval": [-1.0, 13.0], "p": 0.1, "p_holm": 0.2}
        result["differences"]["test/accuracy"]["with_questions"] = wider
    part = section(found)
    assert "-1.00 to +13.00, over seeds and test images). That may be chance." in part.finding[1]
    b, c = lines(part.tables[1])
    assert b[3:] == ["[-1.00, +13.00]", "0.200"]
    assert c[3].endswith("(seeds only)") != with_all
    drawing = plots.differences(found, Palette([found]))
    assert [-1.0, 13.0] in [list(line.get_xdata()) for line in drawing.figure.axes[0].lines]
    assert all("test images" in text for text in (part.tables[1].caption, drawing.caption))
    record = list(csv.DictReader(io.StringIO(spreadsheet.render([found]))))[1]
    assert float(record["test/accuracy low"]) == pytest.approx(3.516, abs=1e-3)
    assert float(record["test/accuracy low with_questions"]) == -1


def test_a_method_has_one_colour_in_every_plot_and_folder():
    shares = {"is": {"yes": 50.0}}
    answers = {"true_answers": {"train": shares, "test": shares}}
    first = sweep(**answers, predicted_answers={"baseline": shares, "gge (tuned)": shares})
    rows = [row("lmh", [1, 2]), row("gge", [3, 5]), row("baseline", [0, 2])]
    predicted = {found["name"]: shares for found in rows}
    second = findings(rows, kind="compare", predicted_answers=predicted, **answers)
    palette = Palette([first, second])
    seen = {("gge", palette.of_search("search", first).colour.lower())}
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
    assert table.header == ["", "slake-cp", "vqa"]
    assert lines(table) == [
        ["baseline", "21.00 ± 1.00", "31.00 ± 1.41"],
        ["gge (tuned)", "52.00 ± 2.00", "40.00 (1 of 2 seeds)"],
        ["gge (defaults)", "61.00 ± 1.00", "-"],
        ["c", "7.00", "5.00"],
    ]
    assert bold(table) == {("gge (defaults)", "slake-cp"), ("gge (tuned)", "vqa")}
    chosen = overview([sweep(), other], Choice(["gge (tuned)"], ["val/accuracy"])).tables[0]
    assert chosen.header == ["", "slake-cp: In-domain", "vqa: In-domain"]
    assert lines(chosen) == [["gge (tuned)", "80.00 ± 0.00", "80.00 (1 of 2 seeds)"]]


def test_the_overview_neither_hides_nor_mixes_scores():
    def folder(name, score, **more):
        rows = [row("baseline", [1]), row("gge", [score]) | SEARCHED]
        return findings(rows, name=name, data_name="d", **more)

    def names(*folders):
        return [line[0] for line in lines(overview(folders, EVERYTHING).tables[0])]

    a = folder("a", 5, presets=["small"])
    assert names(a, folder("b", 5)) == ["baseline", "gge (tuned)"]
    assert names(a, folder("b", 6, presets=["small"]))[1:] == ["gge (tuned) [a]", "gge (tuned) [b]"]
    assert names(a, folder("b", 6, presets=["paper"]))[2] == "gge (tuned) [preset paper]"
    assert len({*names(a, folder("a", 6, presets=["small"]))}) == 3
    part = overview([a, folder("b", 9, oracle=True)], EVERYTHING)
    assert lines(part.tables[0])[2][0] == "gge (tuned) (ORACLE)"
    assert bold(part.tables[0]) == {("gge (tuned)", "All")}
    assert '"gge (tuned)" from a has the highest' in part.finding[0]
    shifted = overview([a, folder("b", 9, dev_from_test=0.1)], EVERYTHING)
    assert shifted.tables[0].header == ["", "d", "d (10% of test as dev)"]
