"""This module loads users' own classes, named `FILE.py:Class` or `package.module:Class`.

Settings hold a file's absolute path, so they are valid in any folder. A process that lacks the
files, such as a remote worker, is given their text. Nothing is pickled.
"""

import contextlib
import importlib
import importlib.util
import itertools
import linecache
import os
import sys
import sysconfig
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from raygge.errors import InputError, unknown
from raygge.files import digest, read_text, write_text

Sources = dict[str, str]
"""The key of a text is a lone file's absolute path, or a module's path from its top package."""

_provided: Sources = {}
_known_as: dict[str, str] = {}  # the path that settings hold for each file that has moved
_imported: dict[str, Sources] = {}  # the source behind each top package in `sys.modules`


def is_outside(name: object) -> bool:
    """Return whether `name` refers to the user's code, and not to a built-in class."""
    return isinstance(name, str) and (":" in name or name.endswith(".py"))


def anchored(name: Any, folder: Path | None = None) -> Any:
    """Make the path in `name` absolute, looking in `folder` and then in the current one."""
    if not is_outside(name):
        return name
    where, attribute = split(name)
    if not where.endswith(".py") or where in _provided:
        return name
    path = Path(where).expanduser()
    if folder and (folder / path).is_file():
        path = folder / path
    where = os.path.abspath(path)
    if not os.path.exists(where):
        where = _known_as.get(path.name, where)
    return f"{_known_as.get(where, where)}:{attribute}"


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
    where, attribute = split(anchored(name))
    with explained(f"{where} failed as it was imported"):
        module = _import_file(where) if where.endswith(".py") else _import_module(where)
    if not hasattr(module, attribute):
        own = [
            key
            for key, value in vars(module).items()
            if isinstance(value, type) and value.__module__ == module.__name__
        ]
        raise InputError(
            f"{where}: {unknown('class', attribute, own) if own else 'it has no class.'}"
        )
    return getattr(module, attribute)


def sources(names: Iterable[str]) -> Sources:
    """Return the user's code behind `names`, which is a file or a module's whole package.

    An installed package is left out. Every node must have it, like any other dependency.
    """
    found: Sources = {}
    for where, _ in map(split, filter(is_outside, names)):
        found |= {where: _text(where)} if where.endswith(".py") else _package(where.split(".")[0])
    return found


def as_tree(texts: Sources) -> dict[str, str]:
    """Give `texts` relative paths. Lone files keep only the folders that tell them apart."""
    folders = [os.path.dirname(name) for name in texts if os.path.isabs(name)]
    root = os.path.commonpath(folders) if folders else ""
    return {
        os.path.relpath(name, root) if os.path.isabs(name) else name: text
        for name, text in texts.items()
    }


@contextlib.contextmanager
def provided(texts: Mapping[str, str]) -> Iterator[None]:
    """Import from these `sources`, whatever the disk holds."""
    before = dict(_provided)
    try:
        with contextlib.ExitStack() as stack:
            for top in {_top(name) for name in texts if not os.path.isabs(name)}:
                wanted = {name: text for name, text in texts.items() if _top(name) == top}
                if _imported.get(top, wanted) != wanted:
                    _forget(top)
                if _package(top) != wanted:
                    stack.enter_context(_temporary_copy(top, wanted))
            _provided.update(texts)
            yield
    finally:
        _provided.clear()
        _provided.update(before)


class _Moved(str):
    """The text of a file that is no longer at the path by which settings know it."""

    path: str


def whereabouts(name: str, text: str) -> Path:
    """Return where one of `sources` is now."""
    return Path(text.path if isinstance(text, _Moved) else name)


@contextlib.contextmanager
def known_as(earlier: Sources, now: Sources | None) -> Iterator[None]:
    """Give each lone file of `now` the path that it had in `earlier`, if only its folder differs.

    So a project may move without becoming other work. Without `now`, a file that is missing is
    taken from `earlier` by its name.
    """
    texts = {old: text for old, text in earlier.items() if os.path.isabs(old)}
    if now is None:
        paths = {Path(old).name: old for old in texts}
    else:
        olds = {(Path(old).name, text): old for old, text in texts.items()}
        found = ((new, olds.get((Path(new).name, text))) for new, text in now.items())
        paths, texts = {new: old for new, old in found if old and new not in earlier}, {}
        for new, old in paths.items():
            texts[old] = moved = _Moved(now[new])
            moved.path = new
    _known_as.update(paths)
    try:
        with provided(texts if now is not None else _without_existing(texts)):
            yield
    finally:
        _known_as.clear()


def _without_existing(texts: Sources) -> Sources:
    return {path: text for path, text in texts.items() if not os.path.exists(path)}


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


def _text(path: str) -> str:
    return _provided[path] if path in _provided else read_text(Path(path))


def _import_file(path: str) -> ModuleType:
    """Run a lone file's text under the file's own path, which `__file__` and tracebacks show."""
    text = _text(path)
    file = str(whereabouts(path, text))
    name = f"raygge_plugin_{digest([file, text], 16)}"
    _keep_lines(path, text)
    if name not in sys.modules:
        # pydantic and dataclasses look a class's module up by name while the module runs.
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = file
        try:
            exec(compile(text, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(name: str) -> ModuleType:
    if not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"{name!r} is neither a .py file nor a module's name.")
    if (top := name.partition(".")[0]) not in sys.modules:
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
    return {name: text for name, text in _provided.items() if _top(name) == top} or {
        path.relative_to(root.parent).as_posix(): read_text(path)
        for root in _roots(top)
        for path in (sorted(root.rglob("*.py")) if root.is_dir() else [root])
        if all(part.isidentifier() for part in path.relative_to(root.parent).with_suffix("").parts)
    }


@contextlib.contextmanager
def _temporary_copy(top: str, texts: Sources) -> Iterator[None]:
    """Make the package `top` import from a temporary folder that holds `texts`."""
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        for name, text in texts.items():
            write_text(Path(folder, name), text)
        # Links lead to the package's data files, if this machine has them.
        inner = {parent for name in texts for parent in Path(name).parents[:-1]}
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
            for name, text in texts.items():
                _keep_lines(os.path.join(folder, name), text)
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
