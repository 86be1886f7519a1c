"""`raygge evaluate` and `raygge predict`, which put trained models to work."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from raygge.cli.terminal import Json, TextTable, console, number, print_json, spread
from raygge.data.splits import Metric
from raygge.options import EvaluateOptions, PredictOptions

_EVALUATE_DEFAULTS = EvaluateOptions()
_PREDICT_DEFAULTS = PredictOptions()
_IN_JSON_ONLY = ("question_type/", "upper_bound", "cgr", "cgw", "shuffled_")


def evaluate(
    checkpoint: str,
    /,
    *,
    rows: bool = False,
    options: EvaluateOptions = _EVALUATE_DEFAULTS,
    as_json: Json = False,
) -> None:
    """Score a trained model, or each row of a results folder, on any dataset.

    A folder of ablate or compare implies --rows.

    Args:
        checkpoint: A .safetensors file, or a results folder. A sweep's stands for its winner.
        rows: Score each seed of each row, by default on the folder's own data.
    """
    from raygge.commands.evaluate import evaluate

    result = evaluate(checkpoint, rows, options)
    if as_json:
        print_json(result)
    elif "results" in result:
        _print_rows(result)
    else:
        _print_model(result)


def _print_rows(result: dict[str, Any]) -> None:
    rows = result["results"]
    measured = {metric: None for row in rows for metric in row["metrics"]}
    for split, metrics in _by_split(measured).items():
        names = [
            name
            for name in metrics
            if name == "official/accuracy" or not name.startswith(("official/", *_IN_JSON_ONLY))
        ]
        table = TextTable([""], ["n", *names])
        for row in rows:
            scores = (row["metrics"].get(f"{split}/{name}") for name in names)
            cells = (spread(**score) if score else "-" for score in scores)
            table.add_line(row["name"], str(row["n"]), *cells)
        table.show(f"{_title(split, result)}: mean ± sd over n seeds")


def _print_model(result: dict[str, Any]) -> None:
    for split, metrics in _by_split(result["metrics"]).items():
        official = ["official"] if "official/accuracy" in metrics else []
        table = TextTable([""], ["score", *official, "questions"])
        names = [name for name in metrics if not name.startswith(("official/", "shuffled_"))]
        for name in sorted(names, key=lambda name: name.startswith("question_type/")):
            count = result["questions"].get(f"{split}/{name.removesuffix('_mass')}")
            table.add_line(
                name.replace("question_type/", "type: ", 1),
                number(metrics[name]),
                *(number(metrics.get(f"{column}/{name}")) for column in official),
                "" if count is None else f"{count:,}",
            )
        table.show(_title(split, result))


def _by_split(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Group the values of metrics such as `test/accuracy` by split, and then by name."""
    splits: dict[str, dict[str, Any]] = {}
    for key, value in metrics.items():
        metric = Metric.parse(key)
        splits.setdefault(metric.split, {})[metric.name] = value
    return splits


def _title(split: str, result: dict[str, Any]) -> str:
    images = " with shuffled images" if result["images"] == "shuffled" else ""
    return f"Scores on {split}{images}, in percent"


def predict(
    checkpoint: Path, /, *, options: PredictOptions = _PREDICT_DEFAULTS, as_json: Json = False
) -> None:
    """Write the official result file for a split, or answer one question about one image.

    Args:
        checkpoint: A .safetensors file, or the folder of a run or of a sweep.
    """
    from raygge.commands.predict import predict

    result = predict(checkpoint, options)
    if as_json:
        print_json(result)
    elif options.question is None:
        console().print(f"Wrote {result['questions']:,} answers to {result['file']}")
    else:
        table = TextTable(["answer"], ["score"])
        for entry in result["answers"]:
            table.add_line(entry["answer"], f"{entry['score']:.3f}")
        table.show(options.question)
        if options.draw:
            console().print(f"\nThe attended regions: {result['drawing']}")
