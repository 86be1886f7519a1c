"""`raygge data import` for scripts."""

import dataclasses
import os
from typing import Any

import pydantic

from raygge.errors import InputError, unknown
from raygge.options import ImportOptions


def import_data(**options: Any) -> dict[str, Any]:
    """Make a dataset as `raygge data import` does, and return what its `--json` prints.

    Each flag is a keyword. A repeatable one takes a list or one value, and `shift` also a bool.
    """
    from raygge.data.importing.pipeline import import_dataset

    defaults = {field.name: field.default for field in dataclasses.fields(ImportOptions)}
    for name, value in options.items():
        if name not in defaults:
            raise unknown("option", name, defaults)
        if defaults[name] == () and isinstance(value, str | os.PathLike):
            options[name] = [value]
        elif name == "image_model" and isinstance(value, os.PathLike):
            options[name] = os.fspath(value)
        elif name == "shift" and isinstance(value, bool):
            options[name] = "yes" if value else "no"
    try:
        checked = pydantic.TypeAdapter(ImportOptions).validate_python(options)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        own = first.get("ctx", {}).get("error")
        raise InputError(str(own or f"{first['loc'][0]}: {first['msg']}.")) from None
    return import_dataset(checked)
