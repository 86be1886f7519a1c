"""`raygge data`: making and describing datasets."""

from pathlib import Path
from typing import Any

import cyclopts
from rich.table import Table

from raygge.cli.terminal import Json, console, print_json
from raygge.options import ImportOptions, ValBy
from raygge.progress import step

app = cyclopts.App(name="data", help="Import and describe datasets.")


@app.command(name="import")
def import_(*, options: ImportOptions, json: Json = False) -> None:
    """Make a dataset from questions, answers and features or images.

    Run the same command again to resume an interrupted import.
    """
    from raygge.data.importing.pipeline import import_dataset

    summary = import_dataset(options)
    if json:
        print_json(summary)
    else:
        _print_summary(summary)


@app.command
def info(directory: Path, /, *, plot: Path | None = None, json: bool = False) -> None:
    """Describe a dataset: its sizes, the best possible accuracy, and how far its priors shift.

    Args:
        directory: An imported dataset.
        plot: Draw the largest question types' answers to this .png, .svg or .pdf file.
        json: Print one JSON object.
    """
    summary = _summarize(directory)
    if plot:
        from raygge.data.dataset import Dataset
        from raygge.data.summary import plot_priors

        plot_priors(summary["priors"], plot, Dataset(directory).paths())
    if json:
        print_json(summary)
    else:
        _print_summary(summary)


@app.command
def resplit(
    directory: Path,
    /,
    *,
    out: Path,
    test_fraction: float = 0.33,
    val_fraction: float = 0.1,
    val_by: ValBy = "images",
    seed: int = 0,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Make a changing-priors split: train and test share no (question type, answer) group.

    Args:
        directory: An imported dataset. All its labelled questions are pooled.
        out: The folder for the new dataset.
        test_fraction: The share of the questions that becomes test.
        val_fraction: The share of the rest that becomes validation.
        val_by: Hold out whole images, or whole (question type, answer) groups.
        seed: Decides what is held out.
        overwrite: Replace a dataset that is already in --out.
        json: Print one JSON object.
    """
    from raygge.data.dataset import Dataset
    from raygge.data.importing.resplit import resplit

    options = ImportOptions(
        out=out, val_fraction=val_fraction, val_by=val_by, seed=seed, overwrite=overwrite
    )
    resplit(Dataset(directory), test_fraction, options)
    before, after = _summarize(directory), _summarize(out)
    if json:
        print_json(after | {"before": before["splits"]})
        return
    _print_summary(after)
    old, new = (_figure(summary["splits"]["test"]["prior_shift"]) for summary in (before, after))
    console().print(f"The shift in priors from train to test, in percent, was {old} and is {new}.")


def _summarize(directory: Path) -> dict[str, Any]:
    from raygge.data.dataset import Dataset
    from raygge.data.summary import summarize

    dataset = Dataset(directory)
    with step(f"Describing {directory}"):
        return summarize(dataset)


_TYPES_SHOWN = 6
_ROWS = {
    "questions": "questions",
    "images": "images",
    "hints": "questions with a hint",
    "answer_coverage": "answer coverage, %",
    "accuracy_ceiling": "accuracy ceiling, %",
    "prior_accuracy": "accuracy of train's prior, %",
    "prior_shift": "shift in priors from train, %",
}


def _print_summary(summary: dict[str, Any]) -> None:
    output = console()
    output.print(f"{summary['directory']} (fingerprint {summary['fingerprint']})")
    output.print(
        f"{summary['answers']:,} answers, {summary['words']:,} words, "
        f"{summary['question_types']:,} question types"
    )
    if summary["regions"]:
        regions = " to ".join(map(str, sorted({summary["fewest_regions"], summary["regions"]})))
        boxes = "with boxes" if summary["boxes"] else "without boxes"
        line = (
            f"{regions} regions of {summary['feature_size']} {summary['dtype']} features, {boxes}"
        )
        if summary["region_classes"]:
            line += f", in {summary['region_classes']:,} classes"
        output.print(line)
    else:
        output.print("Text only: no features")

    table = Table("", box=None, pad_edge=False)
    for name in summary["splits"]:
        table.add_column(name, justify="right")
    for key, title in _ROWS.items():
        table.add_row(title, *(_figure(split[key]) for split in summary["splits"].values()))
    output.print()
    output.print(table)
    if summary["priors"]:
        table = Table("question type", "commonest in train", "in test", box=None, pad_edge=False)
        for prior in summary["priors"][:_TYPES_SHOWN]:
            tops = (
                max(prior[side].items(), key=lambda item: item[1]) for side in ("train", "test")
            )
            table.add_row(prior["question_type"], *(f"{top} ({share:.0f}%)" for top, share in tops))
        output.print()
        output.print(table)
    shared = summary["shared"]
    output.print(
        f"\nTest shares {shared['images']:,} images and {shared['records']:,} records "
        "(image, question and answer) with train and val."
    )
    verdict = "shifted: test's priors differ from train's" if summary["shifted"] else "not shifted"
    output.print(f"The dataset is {verdict}. To say otherwise, import it with --shift yes or no.")


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.1f}"
