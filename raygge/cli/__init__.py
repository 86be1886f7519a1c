"""This package parses arguments and shows results. Heavy imports happen inside each command."""

import atexit
import gc
import io
import os
import re
import select
import shlex
import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from inspect import BoundArguments
from typing import Any

import cyclopts

from raygge import __version__
from raygge.cli import clusters, data, folders, inspect, models, review, training
from raygge.cli.terminal import messages
from raygge.errors import HangUp, InputError, RunError
from raygge.tracking.address import TrackerAddress, hide_secrets, without_secrets

_RESUMABLE = ("tune", "train", "ablate", "compare", "resume", "data")

app = cyclopts.App(
    name="raygge",
    help="Sweeps and ablations of debiasing methods for visual question answering.",
    version=__version__,
    help_format="plaintext",  # loading a Markdown parser would take a quarter of --help's time
    default_parameter=cyclopts.Parameter(negative=()),
)
app.command(training.tune)
app.command(training.train)
app.command(training.ablate)
app.command(training.compare)
app.command(training.resume)
app.command(folders.status)
app.command(folders.logs)
app.command(folders.stop)
app.command(review.report)
app.command(review.export)
app.command(inspect.inspect)
app.command(models.evaluate)
app.command(models.predict)
app.command(data.app)
app.command(review.ui)
app.command(clusters.doctor)
app.command(clusters.aws)
app.command(folders.list_names, name="list")
app.command(folders.delete)


def parse(arguments: Sequence[str]) -> tuple[Callable[..., Any], BoundArguments, dict[str, Any]]:
    """Return a command's function, its arguments, and those of its parameters that are no flags."""
    try:
        return app.parse_args(list(arguments), exit_on_error=False, print_error=False)
    except cyclopts.CycloptsError as error:
        raise InputError(str(error)) from None


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names and answers may be in any script
    try:
        command, bound, unparsed = parse(arguments)
        with messages():
            command(*bound.args, **bound.kwargs, **dict.fromkeys(unparsed, arguments))
    except InputError as error:
        # The message may quote an address that was given in the wrong place.
        values = (re.sub("^--[^=]*=", "", argument) for argument in arguments)
        # `hide_secrets` knows every address that has been made.
        given = [TrackerAddress(v) for v in values if re.match(r"(?!s3:|gs:)[^=\s]+://", v)]
        print(f"Error: {hide_secrets(str(error)) if given else error}", file=sys.stderr)
        return 2
    except (RunError, OSError) as error:
        print(f"Error: {hide_secrets(str(error))}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        if arguments[0] in _RESUMABLE:
            _print_how_to_resume(arguments)
        return 130
    return 0


def _print_how_to_resume(arguments: Sequence[str]) -> None:
    shown = without_secrets(arguments)
    message = f"To resume, run the same command again:\n  {shlex.join(['raygge', *shown])}"
    if shown != list(arguments):
        message += "\nPut the secrets back into --tracking-uri first."
    print(f"\nInterrupted. {message}", file=sys.stderr)


def _print_traceback(*details: Any) -> None:
    sys.stderr.write(hide_secrets("".join(traceback.format_exception(*details))))


def _hang_up(*details: object) -> None:
    """End as after Ctrl-C. Writing to a terminal that is gone would fail on the way out."""
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell and the system each send one.
    streams = select.poll()
    for number in (1, 2):
        streams.register(number, select.POLLHUP | select.POLLERR)
    for number, _ in streams.poll(0):
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
    raise HangUp


def main(*command: str) -> None:
    """Run the command line and exit. `python -m raygge.tune` passes "tune"."""
    sys.excepthook = _print_traceback
    # Slurm and `ray job stop` send SIGTERM, which deserves the same orderly end as Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _hang_up)
    # Our dependencies leave many lasting objects. Searching them for cycles, during the
    # imports and again at exit, would take a third of a short command's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    sys.exit(run([*command, *sys.argv[1:]]))
