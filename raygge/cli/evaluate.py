"""`raygge evaluate`."""

from pathlib import Path
from typing import Any, Literal

from raygge.cli import tables
from raygge.cli.terminal import Data, Json, print_json
from raygge.data.splits import Metric
from raygge.errors import InputError
from raygge.options import Code, Repeatable
from raygge.reporting.wording import one_line

_IN_JSON_ONLY = ("question_type/", "upper_bound", "cgr", "cgw", "shuffled_")


def evaluate(
    checkpoint: str,
    /,
    *,
    rows: bool = False,
    data: Data = None,
    split: Repeatable = (),
    images: Literal["own", "shuffled"] = "own",
    code: Code = (),
    official_evaluator: Literal["2021", "legacy"] = "2021",
    cgd_attention_threshold: float = 0.2,
    cgd_right_threshold: float = 0.6,
    cgd_hint_fraction: float = 0.5,
    as_json: Json = False,
) -> None:
    """Score a trained model, or each row of a results folder, on any dataset.

    Args:
        checkpoint: A .safetensors file, or a results folder. A sweep's stands for its winner.
        rows: Score each seed of each row, and give mean ± sd. A folder of ablate or compare
            implies this. The default data is then the folder's own.
        split: train, val, dev, test or test/NAME; repeatable. The default is all but train.
        images: With shuffled, each question gets another image of its split.
        official_evaluator: The version of the official VQA accuracy.
        cgd_attention_threshold: A region is attended if its attention is above this.
        cgd_right_threshold: A prediction is right if its soft score is at least this.
        cgd_hint_fraction: A region is relevant if its hint is at least this share of the highest.
    """
    from raygge.commands.locating import what_to_score
    from raygge.commands.scoring import open_for, score_splits
    from raygge.config import validate
    from raygge.training.metrics import GroundingConfig
    from raygge.training.trained_model import TrainedModel

    thresholds = {
        "attention_threshold": cgd_attention_threshold,
        "right_threshold": cgd_right_threshold,
        "hint_fraction": cgd_hint_fraction,
    }
    try:
        grounding = validate(GroundingConfig, thresholds)
    except InputError as error:
        raise InputError("--cgd-" + str(error).replace("_", "-")) from None
    if not isinstance(target := what_to_score(checkpoint, rows), Path):
        from raygge.commands.scoring import score_rows

        result = score_rows(target, data, split, code, grounding, official_evaluator, images)
        (print_json if as_json else _print_rows)(result)
        return
    model = TrainedModel(target, code)
    dataset = open_for(model, data)
    result = score_splits(model, dataset, split, grounding, official_evaluator, images)
    if as_json:
        print_json(result)
    else:
        for name in dict.fromkeys(Metric.parse(key).split for key in result["metrics"]):
            _print_split(name, result)


def _print_rows(result: dict[str, Any]) -> None:
    rows = result["results"]
    metrics = [*map(Metric.parse, dict.fromkeys(key for row in rows for key in row["metrics"]))]
    for split in dict.fromkeys(metric.split for metric in metrics):
        shown = [
            metric
            for metric in metrics
            if metric.split == split and not metric.name.startswith(_IN_JSON_ONLY)
            if metric.name == "official/accuracy" or not metric.name.startswith("official/")
        ]
        table = tables.new_table([""], ["n", *(metric.name for metric in shown)])
        for row in rows:
            found = (row["metrics"].get(str(metric)) for metric in shown)
            cells = (tables.spread(**own) if own else "-" for own in found)
            table.add_row(one_line(row["name"]), str(row["n"]), *cells)
        tables.print_table(f"{_title(split, result)}: mean ± sd over n seeds", table)


def _title(split: str, result: dict[str, Any]) -> str:
    images = " with shuffled images" if result["images"] == "shuffled" else ""
    return f"Scores on {split}{images}, in percent"


def _print_split(split: str, result: dict[str, Any]) -> None:
    parsed = {Metric.parse(key): value for key, value in result["metrics"].items()}
    metrics = {metric.name: value for metric, value in parsed.items() if metric.split == split}
    official = ["official"] if "official/accuracy" in metrics else []
    table = tables.new_table([""], ["score", *official, "questions"])
    names = [name for name in metrics if not name.startswith(("official/", "shuffled_"))]
    for name in sorted(names, key=lambda name: name.startswith("question_type/")):
        count = result["questions"].get(f"{split}/{name.removesuffix('_mass')}")
        table.add_row(
            name.replace("question_type/", "type: ", 1),
            tables.number(metrics[name]),
            *(tables.number(metrics.get(f"{column}/{name}")) for column in official),
            "" if count is None else f"{count:,}",
        )
    tables.print_table(_title(split, result), table)
