"""This package parses arguments and shows results. Heavy imports happen inside each command."""

import atexit
import gc
import io
import itertools
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import Any

import cyclopts

from raygge import __version__
from raygge.cli import (
    ablate,
    aws,
    compare,
    data,
    delete,
    doctor,
    evaluate,
    inspect,
    listing,
    predict,
    report,
    status,
    train,
    tune,
    ui,
)
from raygge.cli.terminal import messages, print_error
from raygge.errors import InputError, RunError
from raygge.tracking.address import TrackerAddress, hide_secrets

_RESUMABLE = ("tune", "train", "ablate", "compare", "data")

app = cyclopts.App(
    name="raygge",
    help="Sweeps and ablations of debiasing methods for visual question answering.",
    version=__version__,
    help_format="plaintext",  # loading a Markdown parser would take a quarter of --help's time
    default_parameter=cyclopts.Parameter(negative=()),
)
app.command(tune.tune)
app.command(train.train)
app.command(ablate.ablate)
app.command(compare.compare)
app.command(status.status)
app.command(report.report)
app.command(inspect.inspect)
app.command(evaluate.evaluate)
app.command(predict.predict)
app.command(data.app)
app.command(ui.ui)
app.command(doctor.doctor)
app.command(aws.aws)
app.command(listing.list_names, name="list")
app.command(delete.delete)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names and answers may be in any script
    try:
        command, bound, _ = app.parse_args(list(arguments), exit_on_error=False, print_error=False)
        with messages():
            command(*bound.args, **bound.kwargs)
    except (InputError, cyclopts.CycloptsError) as error:
        # The message may quote an address that was given in the wrong place.
        values = (_flag_and_value(argument)[1] for argument in arguments)
        # `hide_secrets` knows every address that has been made.
        given = [TrackerAddress(v) for v in values if re.match(r"(?!s3:|gs:)[^=\s]+://", v)]
        print_error(InputError(hide_secrets(str(error)) if given else str(error)))
        return 2
    except (RunError, OSError) as error:
        print_error(RunError(hide_secrets(str(error))))
        return 1
    except KeyboardInterrupt:
        if arguments[0] in _RESUMABLE:
            _print_how_to_resume(arguments)
        return 130
    return 0


def _flag_and_value(argument: str) -> tuple[str, str]:
    """Split `--flag=value` after the sign. Any other argument is all value."""
    flag, sign, value = argument.partition("=")
    return (flag + sign, value) if sign and flag.startswith("--") else ("", argument)


def _print_how_to_resume(arguments: Sequence[str]) -> None:
    shown = []
    for previous, argument in itertools.pairwise(["", *arguments]):
        flag, value = _flag_and_value(argument)
        is_address = re.fullmatch("--tracking[-_]uri=?", flag or previous)
        shown.append(f"{flag}{TrackerAddress(value)}" if is_address else argument)
    message = f"To resume, run the same command again:\n  {shlex.join(['raygge', *shown])}"
    if shown != list(arguments):
        message += "\nPut the secrets back into --tracking-uri first."
    print(f"\nInterrupted. {message}", file=sys.stderr)


def _print_traceback(*details: Any) -> None:
    sys.stderr.write(hide_secrets("".join(traceback.format_exception(*details))))


def main(*command: str) -> None:
    """Run the command line and exit. `python -m raygge.tune` passes "tune"."""
    sys.excepthook = _print_traceback
    # Slurm and `ray job stop` send SIGTERM, which deserves the same orderly end as Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    # Our dependencies leave many lasting objects. Searching them for cycles, during the
    # imports and again at exit, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(run([*command, *sys.argv[1:]]))
