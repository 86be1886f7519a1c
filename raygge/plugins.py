"""Loads users' own classes, which are named `FILE.py:Class` or `package.module:Class`.

A file is known by its text and never by its path, so settings name it as `sha-HASH/FILE.py:Class`.
A process that lacks the files, such as a remote worker, is given their text. Nothing is pickled.
"""

import contextlib
import importlib
import importlib.util
import itertools
import linecache
import os
import re
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from raygge.errors import InputError, unknown
from raygge.files import digest, read_text, write_text


class MissingCodeError(InputError):
    """A file of the user's code is not where it was said to be."""


class Source(NamedTuple):
    """One file of the user's code."""

    text: str
    path: str = ""
    """Where a lone file was read, which is what `__file__` and tracebacks show."""


Sources = dict[str, Source]
"""The key is a lone file's name in the settings, or a module's path from its top package."""

_VERSIONED = re.compile(r"sha-[0-9a-f]{12}/[^/]+\.py")
_read: Sources = {}  # each version of a lone file that this process has read
_provided: Sources = {}
_stand_ins: dict[str, str] = {}  # the path to read for a missing file, by its name
_imported: dict[str, Sources] = {}  # the source behind each top package in `sys.modules`


def is_outside(name: object) -> bool:
    """Return whether `name` refers to the user's code, and not to a built-in class."""
    return isinstance(name, str) and (":" in name or name.endswith(".py"))


def is_lone_file(key: str) -> bool:
    """Return whether a key of `Sources` stands for a file by itself, and not for a module."""
    return os.path.isabs(key) or bool(_VERSIONED.fullmatch(key))


def identified(name: Any, folder: Path | None = None) -> Any:
    """Read the file in `name`, from `folder` or else the current one, and name it by its text."""
    if not is_outside(name):
        return name
    where, attribute = split(name)
    if not where.endswith(".py") or where in _provided or _VERSIONED.fullmatch(where):
        return name
    path = locate(where, folder)
    if not path.exists():
        raise MissingCodeError(f"cannot read {path}: there is no such file.")
    text = read_code(path)
    key = versioned(path.name, text)
    _read[key] = Source(text, str(path))
    return f"{key}:{attribute}"


def versioned(file_name: str, text: str) -> str:
    """Return the name by which settings know one version of a lone file."""
    unix_text = text.replace("\r\n", "\n")
    return f"sha-{digest(unix_text, 12)}/{file_name}"


def locate(file: str, folder: Path | None = None) -> Path:
    """Return the absolute path of a file that the user names. `folder` is tried first."""
    path = Path(file).expanduser()
    if folder and (folder / path).is_file():
        path = folder / path
    if not path.exists():
        path = Path(_stand_ins.get(path.name, path))
    return Path(os.path.abspath(path))


def read_code(path: Path) -> str:
    """Return a file's text, which is the same with any editor's line ends."""
    return read_text(path).replace("\r\n", "\n")


def vouched(name: str, code: Sequence[str]) -> str | None:
    """Return `name` with the file or module of that name which the user gave as `--code`."""
    where, attribute = split(name)
    matches = [given for given in code if Path(given).name == Path(where).name]
    if not matches:
        return None
    return name if where in matches else f"{matches[0]}:{attribute}"


def short_name(name: str) -> str:
    """Return a class's name without the version or the folder of its file."""
    return name.rpartition("/")[2] if is_outside(name) else name


def split(name: str) -> tuple[str, str]:
    """Return the file or module, and the class."""
    where, _, attribute = name.rpartition(":")
    if not where or not attribute.isidentifier():
        raise InputError(f"{name!r} names no class. Write FILE.py:Class or package.module:Class.")
    if where == "__main__":
        raise _not_in_a_file(attribute)
    return where, attribute


def name_of(found: type) -> str:
    """Return the name under which a worker can import a class."""
    if found.__module__ == "__main__" or "." in found.__qualname__:
        raise _not_in_a_file(found.__name__)
    return f"{found.__module__}:{found.__name__}"


def _not_in_a_file(name: str) -> InputError:
    return InputError(
        f"workers and checkpoints need the source of {name}, so define it at the top level of a "
        f"file of its own (in a notebook, with %%writefile mine.py), and give 'mine.py:{name}'."
    )


def load(name: str) -> object:
    """Run the user's code, once for each version of it, and return what `name` refers to."""
    where, attribute = split(identified(name))
    with explained(f"{short_name(where)} failed as it was imported"):
        module = _import_file(where) if where.endswith(".py") else _import_module(where)
    if not hasattr(module, attribute):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        problem = unknown("class", attribute, own) if own else "it has no class."
        raise InputError(f"{short_name(where)}: {problem}")
    return getattr(module, attribute)


def sources(names: Iterable[str]) -> Sources:
    """Return the user's code behind `names`, which is a file or a module's whole package.

    An installed package is left out. Every node must have it, like any other dependency.
    """
    found: Sources = {}
    for where, _ in map(split, filter(is_outside, names)):
        if where.endswith(".py"):
            found[where] = _lone_file(where)
        else:
            found |= _package(where.partition(".")[0])
    return found


def version(code: Sources) -> str | None:
    """Return a hash that tells versions of the user's code apart, or None if there is no code."""
    return digest({key: source.text for key, source in code.items()}, 12) if code else None


def file_names(code: Sources) -> dict[str, str]:
    """Return the relative path of each source's copy. Files of one name get a folder each."""
    lone = {key: Path(key).name for key in code if is_lone_file(key)}
    names = {key: key for key in code}
    for key, name in lone.items():
        texts = {code[other].text for other in lone if lone[other] == name}
        names[key] = versioned(name, code[key].text) if len(texts) > 1 else name
    return names


def same_files(old: Sources, new: Sources) -> dict[str, str]:
    """Return the key in `new` of each source in `old` that has the same file name and text."""

    def content(key: str, source: Source) -> tuple[str, str]:
        return Path(key).name if is_lone_file(key) else key, source.text.replace("\r\n", "\n")

    keys = {content(key, source): key for key, source in new.items()}
    found = {key: keys.get(content(key, source)) for key, source in old.items()}
    return {key: same for key, same in found.items() if same}


def as_tree(code: Sources) -> dict[str, str]:
    """Return the text of each source, by the relative path of its copy."""
    return {name: code[key].text for key, name in file_names(code).items()}


@contextlib.contextmanager
def provided(code: Mapping[str, Source]) -> Iterator[None]:
    """Import from these `sources`, whatever the disk holds."""
    before = dict(_provided)
    try:
        with contextlib.ExitStack() as stack:
            for top in {_top(key) for key in code if not is_lone_file(key)}:
                wanted = {key: source for key, source in code.items() if _top(key) == top}
                if _imported.get(top, wanted) != wanted:
                    _forget(top)
                if _package(top) != wanted:
                    stack.enter_context(_temporary_copy(top, wanted))
            _provided.update(code)
            yield
    finally:
        _provided.clear()
        _provided.update(before)


@contextlib.contextmanager
def standing_in(paths: Iterable[Path]) -> Iterator[None]:
    """Read these files in place of missing ones that have their names."""
    _stand_ins.update({path.name: str(path) for path in paths})
    try:
        yield
    finally:
        _stand_ins.clear()


@contextlib.contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn an error in the user's code into bad input, with the part of the traceback in it."""
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and _is_ours(frames.tb_frame.f_code.co_filename):
            frames = frames.tb_next
        if frames is None and not isinstance(error, SyntaxError):
            frames = error.__traceback__
        text = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise InputError(f"{what}:\n{text}") from None


def _is_ours(file: str) -> bool:
    """Return whether a frame belongs to raygge, Python or a library."""
    return file.startswith(("<", str(Path(__file__).parent) + os.sep)) or _is_installed(file)


def _is_installed(file: str) -> bool:
    path = Path(file)
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool(
        {"site-packages", "dist-packages"} & set(path.parts)
    )


def _lone_file(key: str) -> Source:
    if found := _provided.get(key) or _read.get(key):
        return found
    raise InputError(
        f"{key} stands for one version of {short_name(key)}, which this command has not been "
        "given. Name the file by its path."
    )


def _import_file(key: str) -> ModuleType:
    """Run a lone file's text under the file's own path, which `__file__` and tracebacks show."""
    source = _lone_file(key)
    text, file = source.text, source.path or key
    name = f"raygge_plugin_{digest([file, text], 16)}"
    _keep_lines(file, text)
    if name not in sys.modules:
        # pydantic and dataclasses look a class's module up by name while the module runs.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = file
        try:
            exec(compile(text, file, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a .py file nor a module's name.")
    top = name.partition(".")[0]
    if top not in sys.modules:
        _imported[top] = _package(top)
    # Bytecode is dated to the second, so it could outlive a quick edit.
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"there is no module {name!r}. Install it, run from the folder that holds it, or name "
            "a file as FILE.py:Class."
        ) from None
    finally:
        sys.dont_write_bytecode = before


def _top(path: str) -> str:
    return path.partition("/")[0].removesuffix(".py")


def _roots(top: str) -> list[Path]:
    """Return the folders of the user's package `top`, or its file if it is a single module."""
    # As `python -m raygge` would, so that the `raygge` script finds the same modules.
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    spec = None if top == __package__ else importlib.util.find_spec(top)
    roots = (spec.submodule_search_locations or [str(spec.origin)]) if spec else []
    return [Path(root) for root in roots if os.path.exists(root) and not _is_installed(root)]


def _package(top: str) -> Sources:
    """Return the modules of the user's package `top`: those provided, or else those on disk."""
    found = {key: source for key, source in _provided.items() if _top(key) == top}
    if found:
        return found
    for root in _roots(top):
        for file in sorted(root.rglob("*.py")) if root.is_dir() else [root]:
            module = file.relative_to(root.parent)
            if all(part.isidentifier() for part in module.with_suffix("").parts):
                found[module.as_posix()] = Source(read_code(file))
    return found


@contextlib.contextmanager
def _temporary_copy(top: str, code: Sources) -> Iterator[None]:
    """Make the package `top` import from a temporary folder that holds `code`."""
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        for name, source in code.items():
            write_text(Path(folder, name), source.text)
        # Links lead to the package's data files, if this machine has them.
        inner = {parent for name in code for parent in Path(name).parents[:-1]}
        for root, parent in itertools.product(_roots(top), inner):
            for entry in (root.parent / parent).glob("*"):
                link = Path(folder, parent, entry.name)
                if not link.exists() and entry.suffix != ".py" and entry.name != "__pycache__":
                    link.symlink_to(entry)
        _forget(top)
        sys.path.insert(0, folder)
        try:
            yield
        except BaseException:
            for name, source in code.items():
                _keep_lines(os.path.join(folder, name), source.text)
            raise
        finally:
            sys.path.remove(folder)
            for parent in {*inner, Path()}:
                sys.path_importer_cache.pop(str(Path(folder, parent)), None)
            _forget(top)


def _forget(top: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == top]:
        del sys.modules[name]
    importlib.invalidate_caches()


def _keep_lines(path: str, text: str) -> None:
    """Let tracebacks and `inspect` show `text`, even after the file has changed or gone."""
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
