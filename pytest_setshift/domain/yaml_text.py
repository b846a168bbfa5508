"""Reads YAML as it was typed, within limits, and remembers the line of everything in it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import yaml

from pytest_setshift.core.errors import InputError

Location = tuple[str | int, ...]

MAX_DEPTH = 40
MAX_VALUES = 100_000
MAX_CHARACTERS = 2_000_000

_TAG = "tag:yaml.org,2002:"


class LineError(InputError):
    """A problem on one line of a YAML text."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class _Loader(yaml.BaseLoader):
    """Knows JSON's scalars only, so that `no`, `12:30`, `0123` and dates stay text."""

    depth = nodes = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self.depth += 1
        self.nodes += 1
        if self.nodes > MAX_VALUES:
            raise LineError(self.line + 1, f"the file has over {MAX_VALUES:,} values. Shorten it.")
        if self.depth > MAX_DEPTH:
            raise LineError(
                self.line + 1, f"this nests deeper than {MAX_DEPTH} levels. Flatten it."
            )
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node


class _Dumper(yaml.SafeDumper):
    """Quotes what either we or another reader would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_SCALARS = {
    "null": "~|null|",
    "bool": "true|false",
    "float": r"-?(0|[1-9][0-9]{0,30})(\.[0-9]+)?(e[0-9]{1,2}|e[-+][0-9]{1,3})?",
    "merge": "<<",
}
for _type, _pattern in _SCALARS.items():
    for _class in (_Loader, _Dumper):
        _class.add_implicit_resolver(_TAG + _type, re.compile(f"({_pattern})$", re.I), None)


def dump(data: Any) -> str:
    """YAML text that is read back as `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


@dataclass
class Document:
    """Scalars are text, but where `is_data` holds: there numbers, booleans and null are JSON's."""

    is_data: Callable[[Location], bool]
    """Is given the keys in lower case."""
    data: Any = None
    _lines: dict[Location, int] = field(default_factory=dict)
    _values: int = 0
    _characters: int = 0

    def read(self, source: bytes | str) -> "Document":
        root = _compose(source)
        self.data = root and self._convert(root, (), root.start_mark.line + 1)
        return self

    def line(self, location: Location) -> int:
        """The line of a value, or of the nearest thing around it."""
        around = (_fold(location[:end]) for end in range(len(location), -1, -1))
        return next((self._lines[place] for place in around if place in self._lines), 1)

    def _convert(self, node: yaml.Node, location: Location, line: int) -> Any:
        self._lines[location] = line
        self._count(node, len(location))
        if isinstance(node, yaml.SequenceNode):
            return [
                self._convert(item, (*location, index), item.start_mark.line + 1)
                for index, item in enumerate(node.value)
            ]
        if isinstance(node, yaml.MappingNode):
            pairs = self._pairs(node, len(location))
            converted = {
                name: self._convert(value, (*location, name.lower()), key.start_mark.line + 1)
                for name, (key, value) in pairs.items()
            }
            # Outside data, a key with nothing after it is as good as absent.
            keep_empty = self.is_data(location)
            return {k: v for k, v in converted.items() if keep_empty or v is not None}
        if node.tag == _TAG + "null" and (not node.value or self.is_data(location)):
            return None
        pattern = {"bool": _SCALARS["bool"], "float": _SCALARS["float"]}.get(node.tag[len(_TAG) :])
        if pattern and self.is_data(location) and re.fullmatch(pattern, node.value, re.I):
            return json.loads(node.value.lower())
        # JSON spells an emoji as two escapes, which PyYAML leaves apart.
        return node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    def _pairs(self, node: yaml.Node, depth: int) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """A mapping's entries, with those that `<<` merges in."""
        self._count(node, depth)
        if not isinstance(node, yaml.MappingNode):
            raise LineError(node.start_mark.line + 1, "`<<` merges mappings only.")
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            self._count(key, depth)
            if not isinstance(key, yaml.ScalarNode):
                raise LineError(line, "a key must be text. Put quotes around text with braces.")
            if node.flow_style and value.tag == _TAG + "null" and not value.value:
                raise LineError(
                    line,
                    f"{key.value!r} is read as a key without a value. Put quotes around text "
                    "that holds braces or commas.",
                )
            if key.tag == _TAG + "merge":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    merged = self._pairs(source, depth + 1) | merged
            elif key.value in own:
                first = own[key.value][0].start_mark.line + 1
                raise LineError(line, f"the key {key.value!r} is on line {first} too. Keep one.")
            else:
                own[key.value] = (key, value)
        return merged | own

    def _count(self, node: yaml.Node, depth: int) -> None:
        line = node.start_mark.line + 1
        self._values += 1
        self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if node.tag.removeprefix(_TAG) not in ("str", "seq", "map", *_SCALARS):
            raise LineError(line, f"the tag {node.tag} is not supported. Remove it.")
        if depth > MAX_DEPTH or self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise LineError(
                line,
                f"with its aliases expanded, the file exceeds {MAX_DEPTH} levels, {MAX_VALUES:,} "
                f"values or {MAX_CHARACTERS:,} characters. Use fewer aliases.",
            )


def _compose(source: bytes | str) -> yaml.Node | None:
    try:
        loader = _Loader(source)
        return loader.get_single_node()
    except yaml.MarkedYAMLError as error:
        mark, start = error.problem_mark, error.context_mark
        since = f" ({error.context} from line {start.line + 1})" if start else ""
        fix = "Indent with spaces, and put quotes around text that holds ': ', ' #' or braces."
        text = (mark and mark.buffer) or ""
        if pasted := re.search(r"^```|(?:^ *-?|:)\xa0", text, re.M):
            what = "Markdown fence" if "`" in pasted[0] else "no-break space"
            line = text.count("\n", 0, pasted.start()) + 1
            fix = f"Line {line} has a {what}, as pasted text may. Retype it as plain YAML."
        problem = f"this is not valid YAML: {error.problem}{since}. {fix}"
        raise LineError(mark.line + 1 if mark else 1, problem) from None
    except yaml.reader.ReaderError as error:
        raise LineError(
            len(source[: error.position + 1].splitlines()),
            f"this is not text ({error.reason}). Save the file as UTF-8.",
        ) from None
    except LineError:
        raise
    except (ValueError, OverflowError):
        problem = "this escape is no character. Use single quotes around text with backslashes."
        raise LineError(loader.line + 1, problem) from None


def _fold(location: Location) -> Location:
    return tuple(part.lower() if isinstance(part, str) else part for part in location)
