"""The flags that several commands share. Those of the commands that train are in `options`."""

from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Data = Annotated[
    str | None,
    Parameter(
        help="An imported dataset: a folder or an s3:// URI. The default is the built-in one."
    ),
]
