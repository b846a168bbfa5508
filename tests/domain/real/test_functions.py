"""Plain functions as real tools."""

import asyncio
import dataclasses
import datetime
import enum
import functools
import json
import sys
import threading
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field
from support.real_tools import call, eight_at_once

from pytest_setshift.core.errors import InputError
from pytest_setshift.core.secrets import protect
from pytest_setshift.domain.real import open_source


class Order(BaseModel):
    day: datetime.date


def book(
    order: Order,
    /,
    seats: Annotated[int, Field(ge=1, description="How many.")] = 1,
    *,
    kind: "Literal['a', 'b'] | None" = None,
) -> "OnlyForTypeCheckers":  # noqa: F821
    """Book seats."""
    return {"next": order.day + datetime.timedelta(1), "seats": seats, "kind": kind}


def test_a_function_is_described_by_its_signature_and_gets_its_own_types(read):
    tool = read([book])["book"]
    assert (tool.description, tool.parameters["required"]) == ("Book seats.", ["order"])
    seats = {"type": "integer", "minimum": 1, "description": "How many.", "default": 1}
    assert tool.parameters["properties"]["seats"] == seats
    assert call(tool, order={"day": "2024-02-28"}, kind="b") == (
        "ok",
        {"next": "2024-02-29", "seats": 1, "kind": "b"},
        '{"next": "2024-02-29", "seats": 1, "kind": "b"}',
    )


def test_bad_arguments_are_refused_without_running_the_function(read):
    outcome, _, text = call(read([book])["book"], sets=2)
    assert outcome == "invalid"
    assert text == "Error: order: this argument is required; sets: there is no such parameter"


@pytest.mark.parametrize(
    ("error", "says"),
    [
        (OSError("down"), "down"),
        (TimeoutError(), "TimeoutError"),
        (SystemExit(3), "3"),
        (asyncio.CancelledError(), "the call was cancelled"),
    ],
)
def test_whatever_a_function_raises_is_a_failed_call(read, error, says):
    async def fail():
        raise error

    assert call(read([fail])["fail"]) == ("failed", says, f"Error: {says}")


def test_an_error_of_pydantic_inside_a_function_is_not_the_models_mistake(read):
    def parse():
        return Order(day="never")

    assert call(read([parse])["parse"])[0] == "failed"


def test_async_bound_and_decorated_functions_are_read(read):
    class Shop:
        async def stock(self, item: str):
            return len(item)

    def query(database: threading.Thread, text: str):
        return [database, text]

    @functools.wraps(Shop().stock)
    def logged(*args, **keys):
        return Shop().stock(*args, **keys)

    tools = read([logged, functools.partial(query, database="main")])
    assert call(tools["stock"], item="mug") == ("ok", 3, "3")
    assert list(tools["query"].parameters["properties"]) == ["text"]
    assert call(tools["query"], text="x")[1] == ["main", "x"]


def test_sync_functions_run_side_by_side(read):
    meeting = threading.Barrier(8)

    def meet():
        meeting.wait(30)

    assert eight_at_once(read([meet])["meet"]) == ["ok"] * 8


def test_a_call_that_hangs_can_be_abandoned_from_any_loop(read):
    release, daemons = threading.Event(), []

    def hang():
        daemons.append(threading.current_thread().daemon)
        release.wait()

    tool = read([hang])["hang"]
    with pytest.raises(TimeoutError):
        tool.start({}).result(0.05)
    release.set()
    assert call(tool)[0] == "ok"
    assert set(daemons) == {True}


@pytest.mark.parametrize(
    ("value", "data"),
    [
        ({"key": ["is sk-123456789"]}, {"key": ["is sk-123456789"]}),
        (float("nan"), "NaN"),
        (b"\xff", "[1 bytes]"),
        ("\ud800", "?"),
    ],
    ids=["secret", "nan", "bytes", "surrogate"],
)
def test_any_value_becomes_json_data_with_nothing_masked(read, value, data):
    protect("sk-123456789")
    answer = read([book])["book"].answer(value)
    assert answer.value == data
    assert b"[redacted]" not in answer.text.encode()


def test_the_text_and_the_value_of_a_generator_agree(read):
    def count():
        yield from (1, 2)

    assert call(read([count])["count"]) == ("ok", [1, 2], "[1, 2]")


@dataclasses.dataclass(frozen=True)
class Page:
    rows: object


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: {"rows": map(str, range(2))}, {"rows": ["0", "1"]}),
        (lambda: [(iter([iter([1])]),)], [[[[1]]]]),
        (lambda: Page(iter([1, 2])), {"rows": [1, 2]}),
        (lambda: {"n": 1, "png": b"\x89PNG"}, {"n": 1, "png": "[4 bytes]"}),
        (lambda: Page([b"\xff\xfe", iter([3])]), {"rows": ["[2 bytes]", [3]]}),
        (lambda: {"name": "a\ud800", "n": 1}, {"name": "a?", "n": 1}),
    ],
)
def test_iterators_and_bytes_inside_a_result_leave_its_shape_alone(read, make, data):
    answer = read([book])["book"].answer(make())
    assert answer.value == json.loads(answer.text) == data


def test_a_result_that_holds_itself_becomes_text(read):
    loop = []
    loop.append(loop)
    assert read([book])["book"].answer(loop).value == "[[...]]"


class Store:
    class Size(enum.Enum):
        SMALL = "small"

    def stock(self, size: "Size"):
        return size.name

    @staticmethod
    def price(size: "Size | None"):
        return size.name


def test_an_annotation_may_name_a_class_that_is_nested_in_its_own(read):
    class Branch(Store): ...

    for tool in read([Branch().stock, Store.price]).values():
        assert call(tool, size="small")[1] == "SMALL"


def test_json_definitions_are_tools_without_a_body(read, tmp_path):
    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    definitions = [{"type": "function", "function": {"name": "mail", "parameters": schema}}]
    file = tmp_path / "tools.json"
    file.write_text(json.dumps(definitions))
    for source in (definitions, file):
        tool = read(source)["mail"]
        assert (tool.parameters, tool.has_body) == (schema, False)
        assert not open_source(source).has_servers


def takes_a_thread(thread: threading.Thread): ...
def undefined(x: "Missing"): ...  # noqa: F821


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ([], "has no tools"),
        ([book, book], "2 tools are named 'book'"),
        ([lambda: 1], "with `def`"),
        ([takes_a_thread], "takes_a_thread cannot be described"),
        ([undefined], "'Missing' is not defined"),
        ([{"title": "book"}], 'has no "name"'),
        ([7], "is no tool"),
        (sys, "is no tool"),
        ("missing.json", "missing.json: No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_source_is_refused(source, says):
    with pytest.raises(InputError, match=says):
        open_source(source).tools()
