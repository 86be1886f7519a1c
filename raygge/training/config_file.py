"""Config files: what `train --config` reads, and what a sweep saves as `best.yaml`."""

from pathlib import Path
from typing import Any

from raygge.config import Settings, anchor_classes, flatten
from raygge.errors import InputError
from raygge.files import check_format
from raygge.yaml_files import dump_yaml, read_yaml

FORMAT_VERSION = 1


def read_config(path: Path) -> Settings:
    content = read_yaml(path)
    try:
        settings = anchor_classes(flatten(content), path.parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    check_format(path, settings.pop("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return settings


def config_text(settings: Settings, comment: str = "") -> str:
    nested: dict[str, Any] = {"format_version": FORMAT_VERSION}
    for path, value in settings.items():
        part, dot, name = path.partition(".")
        if dot:
            nested.setdefault(part, {})[name] = value
        else:
            nested[part] = value
    header = "".join(f"# {line}\n" for line in comment.splitlines())
    return header + dump_yaml(nested)
