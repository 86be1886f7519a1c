"""`raygge data`: making and describing datasets."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import cyclopts

from raygge.cli.data_progress import Bars
from raygge.cli.data_summary import figure, print_summary
from raygge.cli.terminal import console, print_json

app = cyclopts.App(name="data", help="Import and describe datasets.")

Paths = Annotated[tuple[Path, ...], cyclopts.Parameter(consume_multiple=True, show_default=False)]
Texts = Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True, show_default=False)]


@app.command(name="import")
def import_(
    *,
    train: Paths = (),
    out: Path,
    val: Paths = (),
    dev: Paths = (),
    test: Paths = (),
    test_set: Texts = (),
    test_ids: Path | None = None,
    field: Texts = (),
    keep: Texts = (),
    features: Paths = (),
    images: Path | None = None,
    image_model: str | None = None,
    dtype: Literal["float32", "float16"] = "float32",
    drop_missing: bool = False,
    hints: Paths = (),
    glove: Path | None = None,
    nouns: bool = False,
    val_fraction: float = 0.1,
    val_by: Literal["images", "groups"] = "images",
    seed: int = 0,
    min_answer_count: int | None = None,
    max_question_length: int = 14,
    normalize_annotator_answers: bool = False,
    question_vocab_splits: Literal["all", "train"] = "all",
    shift: Literal["yes", "no"] | None = None,
    overwrite: bool = False,
    json: bool = False,
) -> None:
    """Make a dataset from questions, answers and features or images.

    Run the same command again to resume an interrupted import.

    Args:
        train: Training questions and annotations: JSON, JSON Lines, CSV, Parquet or Arrow. A
            file or folder that holds several splits gives each to its own.
        out: The folder for the dataset.
        val: The dataset's own validation questions. Without them, val is carved from train.
        dev: Validation questions with shifted priors, on which a search then chooses.
        test: Files of test questions, with or without annotations.
        test_set: NAME=FILE, for one more test set: questions, or ids from --test. Repeatable.
            Without --train, it is added to the dataset in --out.
        test_ids: The ids that become test, from --train and --test pooled. Rebuilds VQA-CP.
        field: FIELD=NAME, for a key or column with an unusual name, as in question=prompt.
            NAME may be a path such as groups.local, or a column's number if there is no header.
        keep: More keys or columns of each question to store, for `raygge inspect --by`.
        features: Region features: TSV or HDF5 files, folders of .pth, .npz or .npy files, or
            COCO's instances_*.json.
        images: A folder or Parquet file of images, from which to extract a 6 x 6 grid of features.
        image_model: The model for --images, and for images inside the question files: a name on
            the Hugging Face hub, or a folder. The default is facebook/dinov2-small.
        dtype: How features are stored. float16 halves their size.
        drop_missing: Leave out the questions whose image is absent or unusable.
        hints: Pickle or JSON files that give each question's relevance of each region.
        glove: Word vectors in GloVe's text format.
        nouns: Mark the nouns of each question, for method.hqd_keep_nouns.
        val_fraction: The share of train that becomes validation.
        val_by: Hold out whole images, or whole (question type, answer) groups.
        seed: Decides what is held out.
        min_answer_count: Drop rarer answers. The default is 9, or 1 for single-answer data.
        max_question_length: Keep this many tokens of each question.
        normalize_annotator_answers: Normalise each annotator's answer before scoring it.
        question_vocab_splits: Take the words from all questions, or from train alone.
        shift: Whether test's priors differ from train's by design. The default is measured.
        overwrite: Replace a dataset, or a test set, that is already in --out.
        json: Print one JSON object.
    """
    flags = dict(locals())
    from raygge.data.importing.assembly import Options
    from raygge.data.importing.pipeline import Request, import_dataset

    def take(kind: Any) -> Any:
        return kind(**{item.name: flags[item.name] for item in dataclasses.fields(kind)})

    import_dataset(take(Request), take(Options), out, overwrite, Bars())
    info(out, json=json)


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
        from raygge.data.prior_plot import plot_priors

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
    val_by: Literal["images", "groups"] = "images",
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

    changes = {"val_fraction": val_fraction, "val_by": val_by, "seed": seed}
    resplit(Dataset(directory), test_fraction, changes, out, overwrite, Bars())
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
    with Bars().step(f"Describing {directory}"):
        return summarize(dataset)
