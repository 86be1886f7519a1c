"""This module fills in the shipped `cluster.yaml`, and keeps its comments and its layout."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import yaml

import raygge
from raygge.cluster.aws.machines import Image, InstanceType
from raygge.errors import InputError
from raygge.files import digest, read_text, write_text

_STAMP = (
    "# `raygge aws` wrote this file, and replaces it only while it is unedited (checksum {}).\n"
)
_FREE_GIGABYTES = 100
"""This much of a disk is left beside the image, for the container, the data and checkpoints."""
_HEAD = ("available_node_types", "head", "node_config")
_WORKER = ("available_node_types", "gpu")

Key = tuple[str | int, ...]


class Template:
    """This is the `cluster.yaml` of the checkout that the nodes will install."""

    def __init__(self) -> None:
        self._checkout = _checkout()
        self._path = self._checkout / "cluster.yaml"
        self._text = _without_stamp(read_text(self._path))
        try:
            self._root = yaml.compose(self._text, yaml.SafeLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{self._path} is not valid YAML: {error}") from None
        self.cluster_name: str = self._node(("cluster_name",)).value
        self.head_type: str = self._node((*_HEAD, "InstanceType")).value

    def filled(
        self, region: str, zone: str, bucket: str, image: Image, worker: InstanceType, count: int
    ) -> str:
        storage = shlex.quote(f"export RAYGGE_STORAGE={shlex.quote(f's3://{bucket}/raygge')}")
        values: dict[Key, Any] = {
            ("provider", "region"): region,
            ("provider", "availability_zone"): zone,
            ("max_workers",): count,
            (*_WORKER, "max_workers"): count,
            (*_WORKER, "resources"): {"CPU": worker.cpus, "GPU": worker.gpus},
            (*_WORKER, "node_config", "InstanceType"): worker.name,
            self._storage_command(): f"echo {storage} > ~/.raygge-node",
        }
        for node in (_HEAD, (*_WORKER, "node_config")):
            disk = (*node, "BlockDeviceMappings", 0)
            size = (*disk, "Ebs", "VolumeSize")
            values[*node, "ImageId"] = image.id
            values[*disk, "DeviceName"] = image.root_device
            values[size] = max(int(self._node(size).value), image.gigabytes + _FREE_GIGABYTES)
        # With absolute paths, `ray up` works from any folder.
        for remote, local in self._node(("file_mounts",)).value:
            values["file_mounts", remote.value] = str(
                self._checkout / os.path.expanduser(local.value)
            )
        return self._replaced(values)

    def _storage_command(self) -> Key:
        for index, node in enumerate(self._node(("head_setup_commands",)).value):
            if "RAYGGE_STORAGE=" in self._text[node.start_mark.index : node.end_mark.index]:
                return "head_setup_commands", index
        raise self._lacks("the command that sets RAYGGE_STORAGE")

    def _replaced(self, values: dict[Key, Any]) -> str:
        # An alias is the same node as its anchor, so each is replaced once, where the anchor is.
        nodes = {self._node(key): value for key, value in values.items()}
        text = self._text
        for node in sorted(nodes, key=lambda node: -node.start_mark.index):
            start = node.start_mark.index
            old = text[start : node.end_mark.index].rstrip()
            anchor = re.match(r"&\S+\s+", old)
            new = (anchor[0] if anchor else "") + _inline(nodes[node])
            text = text[:start] + new + text[start + len(old) :]
        return text

    def _node(self, key: Key) -> yaml.Node:
        node = self._root
        for part in key:
            children: dict[str | int, yaml.Node] = {}
            if isinstance(node, yaml.MappingNode):
                children = {name.value: value for name, value in node.value}
            elif isinstance(node, yaml.SequenceNode):
                children = dict(enumerate(node.value))
            if part not in children:
                raise self._lacks(".".join(map(str, key)))
            node = children[part]
        return node

    def _lacks(self, what: str) -> InputError:
        return InputError(
            f"{self._path} no longer has {what}. Restore it with `git checkout cluster.yaml`, and "
            "edit the file that this command writes instead."
        )


def require_replaceable(path: Path, overwrite: bool) -> None:
    """Refuse a path that holds anything but a file that `write` left as it is."""
    if path.exists() and not path.is_file():
        raise InputError(f"--out {path} is not a file. Give a name such as my-cluster.yaml.")
    if overwrite or not os.path.lexists(path):
        return
    text = "" if path.is_symlink() else path.read_text(encoding="utf-8", errors="replace")
    body = _without_stamp(text)
    if text != _stamped(body):
        why = "was not written by `raygge aws`" if text == body else "has been edited"
        raise InputError(f"{path} {why}. Give another --out, or --overwrite to replace it.")


def write(path: Path, text: str, overwrite: bool) -> None:
    require_replaceable(path, overwrite)
    write_text(path, _stamped(text))


def _stamped(text: str) -> str:
    return _STAMP.format(digest(text)) + text


def _without_stamp(text: str) -> str:
    return text.partition("\n")[2] if text.startswith(_STAMP.partition("{")[0]) else text


def _inline(value: Any) -> str:
    """Return a value as one line of YAML, which is valid in a block and between braces alike."""
    style = '"' if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value) else None
    text = yaml.safe_dump([value], default_flow_style=True, default_style=style, width=sys.maxsize)
    return text.strip()[1:-1]


def _checkout() -> Path:
    """Return the checkout that raygge runs from, or else the one that the user is in."""
    for folder in (Path(raygge.__file__).parent.parent, Path.cwd(), *Path.cwd().parents):
        if all((folder / name).exists() for name in ("cluster.yaml", "pyproject.toml", "raygge")):
            return folder.absolute()
    raise InputError(
        "the nodes install raygge from a checkout of it, and none is here. Run this command in one."
    )
