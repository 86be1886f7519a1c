"""Fills in the shipped `cluster.yaml`, and keeps its comments and its layout."""

import os
import re
import shlex
import sys
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from raygge import installation
from raygge.aws.machines import Image, InstanceType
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


class Place(NamedTuple):
    """What a cluster is called, and where its instances go."""

    name: str
    region: str
    zones: list[str]
    """Ray tries them in this order."""


class Template:
    """The `cluster.yaml` that comes with this installation of raygge."""

    def __init__(self) -> None:
        self._path = installation.source("cluster.yaml")
        self._text = read_text(self._path)
        try:
            self._root = yaml.compose(self._text, yaml.SafeLoader)
        except yaml.YAMLError as error:
            raise InputError(f"{self._path} is not valid YAML: {error}") from None
        self.head_type: str = self._node((*_HEAD, "InstanceType")).value

    def filled(
        self, place: Place, bucket: str, image: Image, worker: InstanceType, count: int
    ) -> str:
        """Return the file's text with these values, and with this machine's paths and releases."""
        storage = shlex.quote(f"export RAYGGE_STORAGE={shlex.quote(f's3://{bucket}/raygge')}")
        values: dict[Key, Any] = {
            ("cluster_name",): place.name,
            ("provider", "region"): place.region,
            ("provider", "availability_zone"): ",".join(place.zones),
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
            path = installation.source(os.path.expanduser(local.value))
            values["file_mounts", remote.value] = str(path.absolute())
        return _pinned(self._replaced(values))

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
        node: Any = self._root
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


def may_write(path: Path) -> bool:
    """Return whether `path` is free, or is a file that `write` made and nobody has edited since.

    Anything at `path` that `write` did not make is refused.
    """
    if not os.path.lexists(path):
        return True
    text = read_text(path) if path.is_file() and not path.is_symlink() else ""
    if not text.startswith(_STAMP.partition("{")[0]):
        raise InputError(f"{path} was not written by `raygge aws`. Give another --out.")
    return text == _stamped(text.partition("\n")[2])


def place_in(path: Path) -> Place | None:
    """Return the place of the cluster that an earlier file describes, with any edits."""
    if not path.exists():
        return None
    try:
        config = yaml.safe_load(read_text(path))
        provider = config["provider"]
        zones = provider.get("availability_zone", "").replace(" ", "").split(",")
        return Place(str(config["cluster_name"]), provider["region"], zones)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError):
        return None


def write(path: Path, text: str) -> bool:
    """Write the file unless it holds a user's edits, and return whether it was written."""
    if allowed := may_write(path):
        write_text(path, _stamped(text))
    return allowed


def _stamped(text: str) -> str:
    return _STAMP.format(digest(text)) + text


def _pinned(text: str) -> str:
    """Name this machine's releases, in the install and in the tag of Ray's Docker image.

    torch keeps its release, since the checks of the image and the cards are for its CUDA build.
    """
    own = installation.versions()
    prefixes = {"ray": "ray==|rayproject/ray:", "mlflow": "mlflow==", "optuna": "optuna=="}
    for name, prefix in prefixes.items():
        # A development build is on no index, so a node could not install it.
        if re.fullmatch(r"[0-9.]+", own.get(name, "")):
            text = re.sub(rf"\b({prefix})[0-9.]+", rf"\g<1>{own[name]}", text)
    return text


def _inline(value: Any) -> str:
    """Return a value as one line of YAML, which is valid in a block and between braces alike."""
    style = '"' if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value) else None
    text = yaml.safe_dump([value], default_flow_style=True, default_style=style, width=sys.maxsize)
    return text.strip()[1:-1]
