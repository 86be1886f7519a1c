"""`raygge train`."""

from pathlib import Path

from raygge.cli import tables
from raygge.cli.flags import DEFAULT_FLAGS, DryRun, Flags, Json
from raygge.cli.progress import ProgressReporter
from raygge.cli.terminal import console, print_json
from raygge.data.splits import Metric, in_order


def train(
    *,
    method: str | None = None,
    backbone: str | None = None,
    config: Path | None = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    flags: Flags = DEFAULT_FLAGS,
) -> None:
    """Train one model and test it. With one worker and no --address it runs in this process.

    Args:
        method: A name from `raygge list`, or FILE.py:Class. It may come from --config instead.
        backbone: A name from `raygge list`, or FILE.py:Class. The default is updn.
        config: A YAML file of settings, such as a sweep's best.yaml.
    """
    options = flags.options()
    from raygge.commands.launch import launch
    from raygge.experiments.train import build

    with ProgressReporter() as progress:
        result = launch(
            lambda request: build(request, method, backbone, config),
            options,
            progress,
            progress.say,
            dry_run=dry_run,
        )
    if as_json:
        print_json(result)
    elif dry_run:
        tables.print_plan(result)
    else:
        scores = {Metric.parse(name): value for name, value in result["metrics"].items()}
        splits = in_order({metric.split for metric in scores} - {"train"})
        table = tables.new_table([""], splits)
        for name in dict.fromkeys(metric.name for metric in scores if metric.split in splits):
            table.add_row(name, *(tables.number(scores.get(Metric(s, name))) for s in splits))
        tables.print_table("Scores, in percent", table)
        console().print(f"\n{result['selection']}\nThe model: {result['checkpoint']}")
        tables.print_review_command(result)
