"""`raygge data`: making and describing datasets."""

from pathlib import Path
from typing import Any

import cyclopts

from raygge.cli.data_summary import figure, print_summary
from raygge.cli.flags import Json
from raygge.cli.terminal import console, print_json
from raygge.data.options import ImportOptions, ValBy
from raygge.progress import step

app = cyclopts.App(name="data", help="Import and describe datasets.")


@app.command(name="import")
def import_(*, options: ImportOptions, json: Json = False) -> None:
    """Make a dataset from questions, answers and features or images.

    Run the same command again to resume an interrupted import.
    """
    from raygge.data.importing.pipeline import import_dataset

    import_dataset(options)
    info(options.out, json=json)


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
        print_summary(summary)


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
    print_summary(after)
    old, new = (figure(summary["splits"]["test"]["prior_shift"]) for summary in (before, after))
    console().print(f"The shift in priors from train to test, in percent, was {old} and is {new}.")


def _summarize(directory: Path) -> dict[str, Any]:
    from raygge.data.dataset import Dataset
    from raygge.data.summary import summarize

    dataset = Dataset(directory)
    with step(f"Describing {directory}"):
        return summarize(dataset)
