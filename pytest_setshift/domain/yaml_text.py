"""Reads YAML as it was typed, within limits, and remembers the line of everything in it.

PyYAML parses the text into nodes, and `Document` turns those into data itself. That way `no`,
`12:30`, `0123` and dates stay text, a repeated key is an error, and aliases cannot blow up.
"""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import yaml

from pytest_setshift.core.errors import InputError

Location = tuple[str | int, ...]

MAX_DEPTH = 40
MAX_DIGITS = 31

_TAG = "tag:yaml.org,2002:"
# What ends an unquoted text although it looks like a part of it: `Order #105`, and `[1,000]`.
_COMMENT_WITHOUT_SPACE = re.compile(r"[ \t]+(#\w[^\r\n]*)")
_THOUSANDS = re.compile(r"(?<=\d),\d{3}\b")


class LineError(InputError):
    """A problem on one line of a YAML text."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """Makes nodes of a parser's events, within limits. It knows JSON's scalars only."""

    def __init__(self, parser: Any, max_values: int) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        self.check_event = parser.check_event
        self.peek_event = parser.peek_event
        self.get_event = parser.get_event
        self._max_values = max_values
        self._depth = self._nodes = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        self._depth += 1
        self._nodes += 1
        if self._nodes > self._max_values:
            raise self._error(f"the file has over {self._max_values:,} values. Shorten it.")
        if self._depth > MAX_DEPTH:
            raise self._error(f"this nests deeper than {MAX_DEPTH} levels. Flatten it.")
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _error(self, problem: str) -> LineError:
        return LineError(self.peek_event().start_mark.line + 1, problem)


class _Dumper(yaml.SafeDumper):
    """Quotes what either we or another reader would not take for text."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_INTEGER = f"-?(0|[1-9][0-9]{{0,{MAX_DIGITS - 1}}})"
_SCALARS = {
    "null": "~|null|",
    "bool": "true|false",
    "float": _INTEGER + r"(\.[0-9]+)?(e[0-9]{1,2}|e[-+][0-9]{1,3})?",
    "merge": "<<",
}
for _type, _pattern in _SCALARS.items():
    for _class in (_Composer, _Dumper):
        _class.add_implicit_resolver(_TAG + _type, re.compile(f"({_pattern})$", re.I), None)


def dump(data: Any) -> str:
    """YAML text that is read back as `data`."""
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1_000_000)


@dataclass(frozen=True)
class OneLine:
    """Data that `dump_for_editing` writes on one line, however long that gets."""

    data: Any


class _EditingDumper(_Dumper):
    """Indents lists as people do, and writes a text of several lines as a block."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, indentless=False)

    def represent_text(self, text: str, *, may_be_block: bool = True) -> yaml.ScalarNode:
        # Only escapes keep the other line breaks, and blank lines at either end, as they are.
        style = '"' if _LINE_BREAK.search(text) else None
        if may_be_block and _FITS_A_BLOCK.fullmatch(text):
            style = "|"
        return self.represent_scalar(_TAG + "str", text, style)

    def represent_one_line(self, value: OneLine) -> yaml.Node:
        if isinstance(value.data, str):
            return self.represent_text(value.data, may_be_block=False)
        node = self.represent_data(value.data)
        if isinstance(node, yaml.CollectionNode):
            node.flow_style = True
        return node


_LINE_BREAK = re.compile("[\n\x85\u2028\u2029]")
_FITS_A_BLOCK = re.compile(r"(?=[^\n]*\n)\S[^\x85\u2028\u2029]*(?<=\S)\n?")
_EditingDumper.add_representer(str, _EditingDumper.represent_text)
_EditingDumper.add_representer(OneLine, _EditingDumper.represent_one_line)


def dump_for_editing(data: Any) -> str:
    """Like `dump`, for a file that people will read and edit."""
    return yaml.dump(data, Dumper=_EditingDumper, sort_keys=False, allow_unicode=True, width=2**30)


@dataclass
class Document:
    """Scalars are text, but where `is_data` holds: there numbers, booleans and null are JSON's."""

    is_data: Callable[[Location], bool]
    """Is given the keys in lower case."""
    max_values: int = 100_000
    max_characters: int = 2_000_000
    refuses_cut_texts: bool = False
    """Whether to refuse `Order #105` and `[1,000]`, which YAML cuts. The source must be a text."""
    data: Any = None
    _text: str = ""
    _lines: dict[Location, int] = field(default_factory=dict)
    _values: int = 0
    _characters: int = 0

    def read(self, source: bytes | str) -> "Document":
        self._text = source if isinstance(source, str) else ""
        root = _compose(source, self.max_values)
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
                _joined(name): self._convert(
                    value, (*location, name.lower()), key.start_mark.line + 1
                )
                for name, (key, value) in pairs.items()
            }
            # Outside data, a key with nothing after it is as good as absent.
            keep_empty = self.is_data(location)
            return {k: v for k, v in converted.items() if keep_empty or v is not None}
        if self.refuses_cut_texts and not getattr(node, "style", None):
            self._refuse_if_cut(node, location)
        if node.tag == _TAG + "null" and (not node.value or self.is_data(location)):
            return None
        pattern = {"bool": _SCALARS["bool"], "float": _SCALARS["float"]}.get(node.tag[len(_TAG) :])
        if pattern and self.is_data(location) and re.fullmatch(pattern, node.value, re.I):
            return json.loads(node.value.lower())
        return _joined(node.value)

    def _refuse_if_cut(self, node: yaml.Node, location: Location) -> None:
        end = node.end_mark
        if comment := _COMMENT_WITHOUT_SPACE.match(self._text, end.index):
            raise LineError(
                end.line + 1,
                f"{comment[1][:40]!r} is read as a comment. Put quotes around the whole text or, "
                "if it is a comment, a space after the #.",
            )
        if not self.is_data(location) and (rest := _THOUSANDS.match(self._text, end.index)):
            raise LineError(
                end.line + 1,
                f"{node.value[-40:] + rest[0]!r} is read as two texts. Put quotes around it or, if "
                "they are two, a space after the comma.",
            )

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
        if (
            depth > MAX_DEPTH
            or self._values > self.max_values
            or self._characters > self.max_characters
        ):
            raise LineError(
                line,
                f"with its aliases expanded, the file exceeds {MAX_DEPTH} levels, "
                f"{self.max_values:,} values or {self.max_characters:,} characters. "
                "Use fewer aliases.",
            )


def _joined(text: str) -> str:
    """JSON spells an emoji as two escapes, which PyYAML leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _compose(source: bytes | str, max_values: int) -> yaml.Node | None:
    # libyaml is many times quicker. What it refuses goes to PyYAML's own parser, which reads
    # JSON's escaped emoji, and says more about a mistake.
    if yaml.__with_libyaml__:
        with suppress(yaml.YAMLError, UnicodeError):
            return _Composer(yaml.CBaseLoader(source), max_values).get_single_node()
    try:
        loader = yaml.BaseLoader(source)
        return _Composer(loader, max_values).get_single_node()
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
