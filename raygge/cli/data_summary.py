"""A dataset's summary, in the terminal."""

from typing import Any

from rich.table import Table

from raygge.cli.terminal import console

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


def print_summary(summary: dict[str, Any]) -> None:
    output = console()
    output.print(f"{summary['directory']} (fingerprint {summary['fingerprint']})")
    output.print(
        f"{summary['answers']:,} answers, {summary['words']:,} words, "
        f"{summary['question_types']:,} question types"
    )
    if summary["regions"]:
        regions = " to ".join(map(str, sorted({summary["fewest_regions"], summary["regions"]})))
        output.print(
            f"{regions} regions of {summary['feature_size']} {summary['dtype']} features, "
            f"{'with' if summary['boxes'] else 'without'} boxes"
            + (f", in {summary['region_classes']:,} classes" if summary["region_classes"] else "")
        )
    else:
        output.print("Text only: no features")

    table = Table("", box=None, pad_edge=False)
    for name in summary["splits"]:
        table.add_column(name, justify="right")
    for key, title in _ROWS.items():
        table.add_row(title, *(figure(split[key]) for split in summary["splits"].values()))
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


def figure(value: float | None) -> str:
    return "-" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.1f}"
