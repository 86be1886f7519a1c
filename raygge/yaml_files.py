"""In raygge's YAML, `1e-3` is a number, `no` is text and a repeated key is an error."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from raygge.errors import InputError
from raygge.files import read_text

MAX_CHARACTERS = 256 * 1024
MAX_DEPTH = 32
MAX_VALUES = 20_000
"""Keys and values are counted with every alias expanded."""

_TAG = "tag:yaml.org,2002:"
_ADMITTED_TAGS = (None, _TAG + "str", _TAG + "int", _TAG + "float")

# YAML refuses tabs in most places. Word processors and web pages put in the other characters.
_PLAIN = (
    {"\t": "  ", "\u2212": "-"}
    | dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " ")
    | dict.fromkeys("\ufeff\u200b\x1a", "")
)


class _ForgivingLoader(yaml.SafeLoader):
    """This loader reads tabs and look-alike characters as plain ones, except inside quotes."""

    def __init__(self, text: str) -> None:
        super().__init__(text.translate(str.maketrans(_PLAIN)))
        self._typed = text
        # This gives the position in `text` of each character that the scanner sees.
        self._origins = [n for n, typed in enumerate(text) for _ in _PLAIN.get(typed, typed)]
        self._in_quotes = False
        self._indentation: set[str] = set()
        self._check_indentation()

    def scan_flow_scalar(self, style: str) -> yaml.ScalarToken:
        start, self._in_quotes = self.index, True
        token = super().scan_flow_scalar(style)
        self._in_quotes = False
        typed = self._typed[self._origins[start] : self._origins[self.index - 1] + 1]
        token.value = yaml.safe_load(typed)
        return token

    def scan_line_break(self) -> str:
        if (found := super().scan_line_break()) and not self._in_quotes:
            self._check_indentation()
        return found

    def _check_indentation(self) -> None:
        """Refuse a mixture of tabs and spaces, since nothing says how wide a tab is."""
        width = 0
        while self.peek(width) == " ":
            width += 1
        if self.peek(width) not in "#\r\n\0":
            origins = self._origins[self.index : self.index + width]
            self._indentation |= {"tab" if self._typed[n] == "\t" else "space" for n in origins}
        if len(self._indentation) > 1:
            _refuse("both tabs and spaces indent this file. Use spaces", self.get_mark())


class _Loader(_ForgivingLoader):
    """This loader checks the limits while it composes, which is before anything is expanded."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._values = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}  # values and depth, once complete

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event, before = self.peek_event(), self._values
        if getattr(event, "tag", None) not in _ADMITTED_TAGS:
            _refuse("tags are not read. Remove it, or put text that starts with ! in quotes", event)
        self._check(1, event)
        self._depth += 1
        node = super().compose_node(parent, index)
        assert node is not None
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if node not in self._extents:
                _refuse(f"the alias *{event.anchor} is inside its own anchor", event)
            self._values += self._extents[node][0]
        else:
            self._values += 1
            depth = max((self._extents[child][1] for child in _children(node)), default=0)
            self._extents[node] = self._values - before, depth + 1
            _check_keys(node)
        self._check(self._extents[node][1], event)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        # Keys are names, so they stay as written. As values, 1, 1.0 and true would be one key.
        self.flatten_mapping(node)
        return {key.value.strip(): self.construct_object(value, deep) for key, value in node.value}

    def _check(self, depth: int, event: yaml.Event) -> None:
        if self._depth + depth > MAX_DEPTH:
            _refuse(f"it is nested more than {MAX_DEPTH} levels deep. Flatten it", event)
        if self._values > MAX_VALUES:
            _refuse(f"it has over {MAX_VALUES:,} values with aliases expanded. Shorten it", event)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_keys(node: yaml.Node) -> None:
    seen = set()
    for key in _children(node)[::2] if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            _refuse("a key should be text. Put it in quotes", key)
        if key.value.strip() in seen:
            _refuse(f"the key {key.value!r} is repeated. Keep one", key)
        seen.add(key.value.strip())


def _refuse(problem: str, place: Any) -> NoReturn:
    """Raise an error at `place`, which is a mark, or an event or node that starts at one."""
    raise yaml.MarkedYAMLError(problem=problem, problem_mark=getattr(place, "start_mark", place))


class _Dumper(yaml.SafeDumper):
    """This dumper quotes any text that `_Loader` or a YAML 1.1 reader would take differently."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        is_plain = data.isprintable() and _PLAIN.keys().isdisjoint(data)
        return self.represent_scalar(_TAG + "str", data, style=None if is_plain else '"')


_Dumper.add_representer(str, _Dumper.represent_str)

# PyYAML follows YAML 1.1, where 1e-3 is text, `no` is false and 010 is eight. These patterns
# follow 1.2. They replace the loader's own, and are added to the dumper's.
_Loader.yaml_implicit_resolvers = {}
for _name, _pattern in {
    "null": r"~|null|",
    "bool": r"true|false",
    "int": r"[-+]?[0-9][0-9_]*",
    "float": r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)(e[-+]?[0-9]+)?|[-+]?\.inf|\.nan",
    "merge": r"<<",
}.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(
            _TAG + _name, re.compile(f"(?:{_pattern})$", re.I | re.A), None
        )
_Loader.add_constructor(_TAG + "int", lambda _, node: int(str(node.value).replace("_", "")))


def dump_yaml(value: Any) -> str:
    """Return YAML from which `parse_yaml` reads the same values."""
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def parse_yaml(text: str, source: object, limit: int = MAX_CHARACTERS) -> Any:
    if len(text) > limit:
        raise _too_long(source, limit)
    try:
        documents = list(yaml.load_all(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        opened = error.context_mark
        context = f" ({error.context} from line {opened.line + 1})" if opened else ""
        raise InputError(f"{source}{line}: {error.problem}{context}.") from None
    except yaml.reader.ReaderError as error:
        raise InputError(
            f"{source}: it holds the control character U+{error.character:04X}. Remove it."
        ) from None
    except (ValueError, IndexError, OverflowError) as error:
        raise InputError(f"{source}: a value cannot be read ({error}).") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError(f"{source} holds several documents. Remove the `---` between them.")
    return documents[0] if documents else None


def read_yaml(path: Path, limit: int = MAX_CHARACTERS) -> dict[str, Any]:
    # No encoding takes more than four bytes for a character.
    if path.is_file() and path.stat().st_size > 4 * limit:
        raise _too_long(path, limit)
    content = parse_yaml(read_text(path), path, limit)
    if not isinstance(content, dict):
        found = "nothing" if content is None else "a single value or a list"
        raise InputError(f"{path}: expected `key: value` lines, but found {found}.")
    return content


def _too_long(source: object, limit: int) -> InputError:
    return InputError(f"{source} is longer than {limit:,} characters. Is it the right file?")


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """Parse the `PATH=VALUE` texts of `--set`, reading each value as YAML."""
    overrides = {}
    for assignment in assignments:
        path, equals, value = assignment.partition("=")
        if not equals or not path.strip() or not value.strip():
            raise InputError(f"--set {assignment!r}: write PATH=VALUE, as in train.epochs=3.")
        overrides[path.strip().lower()] = parse_yaml(value, f"--set {assignment!r}")
    return overrides
