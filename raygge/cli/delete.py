"""`raygge delete`."""

import sys

from rich.prompt import Confirm

from raygge.cli.flags import Json
from raygge.cli.terminal import console, print_json, say
from raygge.errors import InputError, RunError, some


def delete(
    directory: str,
    /,
    *,
    yes: bool = False,
    storage: str | None = None,
    tracking_uri: str | None = None,
    as_json: Json = False,
) -> None:
    """Remove one results folder, its checkpoints and its MLflow runs. Your own files stay.

    Args:
        directory: A results folder, such as runs/NAME or s3://BUCKET/raygge/NAME.
        yes: Do not ask first.
        storage: The --storage of its command. The default is the one that the folder recorded.
        tracking_uri: Its MLflow server or database. The default is the one that it recorded.
    """
    from raygge.commands.deletion import plan

    deletion = plan(directory, storage, tracking_uri)
    say("This deletes:" + "".join(f"\n  {place}" for place in deletion.places))
    if not yes:
        try:
            is_agreed = Confirm.ask("Go on?", console=console(stderr=True), default=False)
        except EOFError:
            print(file=sys.stderr)
            raise InputError("nobody answered, so nothing was deleted. Add --yes.") from None
        if not is_agreed:
            raise RunError("nothing was deleted.")
    result = deletion.carry_out()
    if as_json:
        print_json(result)
    else:
        kept = f" raygge did not make these, and kept them: {some(result['kept'], 20)}"
        console().print(f"Deleted {directory}.{kept * bool(result['kept'])}")
