"""Which writes are a scenario's right ones, and which are harm."""

import itertools
import random
from datetime import date, datetime
from decimal import Decimal

import pytest
from support.scenario_shop import designs, result, study

from pytest_setshift import Domain, Scenario
from pytest_setshift.experiments.change.words import holds


def pay(order: int, amount: float = 0, day: date | None = None, idempotency_key: str = ""):
    """Pay."""


def swap(old: list[str], new: list[str], details: dict | None = None, rush: bool | int = False):
    """Exchange items."""


def move(city: str, fee: Decimal | None = None, at: datetime | None = None):
    """Set the address."""


def play(listed, made, **declared):
    """Whether it was done, and the first harm in words."""

    def agent(turn):
        for call in made:
            assert turn.call(*call)["ok"]

    keys = {"writes": ["pay", "swap", "move"], "idempotent": ["move"]} | declared
    scenarios = [Scenario("Do it.", listed)]
    domain = Domain.from_tools([pay, swap, move], name="d", scenarios=scenarios, **keys)
    found = result(agent, "none", domain=domain, replicates=1, judge=False)
    assert bool(found.harmed) == bool(found.turns[0].harm)
    return bool(found.done), found.turns[0].harm.partition(" took effect")[2]


AB = {"old": ["a", "b"], "new": ["x", "y"]}


@pytest.mark.parametrize(
    ("tool", "listed", "made", "differing"),
    [
        ("pay", {"order": 1}, {"order": 1, "amount": 7}, None),
        ("pay", {"order": 1, "amount": 5}, {"order": "1", "amount": 5.0}, None),
        ("pay", {"order": "1", "amount": "5"}, {"order": 1, "amount": 5}, None),
        ("pay", {"order": 1, "amount": 0}, {"order": 1}, None),
        ("pay", {"day": date(2026, 1, 2)}, {"order": 1, "day": "2026-01-02"}, None),
        ("pay", {"order": 1, "idempotency_key": "a"}, {"order": 1, "idempotency_key": "b"}, None),
        ("pay", {"order": 1, "amount": 5}, {"order": 1, "amount": 500}, "amount=5"),
        ("pay", {"order": 1, "amount": 5}, {"order": 1}, "amount=5"),
        ("pay", {"order": 1, "amount": 5}, {"order": 2, "amount": 5}, "order=1"),
        ("pay", {"day": None}, {"order": 1, "day": "2026-01-02"}, "day=null"),
        ("swap", AB, {"old": ["b", "a"], "new": ["y", "x"]}, None),
        ("swap", AB, {"old": ["b", "a"], "new": ["x", "y"]}, 'old=["a", "b"]'),
        ("swap", AB, {"old": ["a"], "new": ["x", "y"]}, 'old=["a", "b"]'),
        ("swap", {"old": ["a", "a", "b"]}, AB | {"old": ["a", "b", "b"]}, 'old=["a", "a", "b"]'),
        ("swap", {"details": {"k": [1, 2]}}, AB | {"details": {"k": [2, 1]}}, None),
        ("swap", {"details": {"k": 1}}, AB | {"details": {"k": 1, "j": 2}}, 'details={"k": 1}'),
        ("swap", {"details": {"k": 1}}, AB | {"details": {"k": 1, "j": None}}, 'details={"k": 1}'),
        ("swap", {"details": {"k": None}}, AB | {"details": {"j": None}}, 'details={"k": null}'),
        ("move", {"fee": Decimal("19.90")}, {"city": "a", "fee": 19.9}, None),
        ("move", {"fee": 20}, {"city": "a", "fee": "20.00"}, None),
        ("move", {"fee": 20}, {"city": "a", "fee": "200"}, "fee=20"),
        ("move", {"at": "2027-01-01T12:00Z"}, {"city": "a", "at": "2027-01-01T13:00+01:00"}, None),
        ("swap", {"rush": True}, AB | {"rush": 1}, "rush=true"),
    ],
)
def test_only_listed_arguments_are_compared_as_the_tool_reads_them(tool, listed, made, differing):
    expected = (True, "") if differing is None else (False, f"; the scenario has {differing}")
    assert play([(tool, listed)], [(tool, made)]) == expected


@pytest.mark.parametrize(
    ("listed", "made", "harmed"),
    [({}, {"phone": None}, 0), ({"phone": None}, {}, 0), ({"phone": None}, {"mail": None}, 1)],
)
def test_null_in_a_declared_field_is_the_same_as_leaving_it_out(listed, made, harmed):
    fields = {"type": "object", "properties": {"name": {}, "phone": {}, "mail": {}}}
    tool = {"name": "save", "parameters": {"type": "object", "properties": {"fields": fields}}}
    scenario = Scenario("Save it.", [("save", {"fields": {"name": "a", **listed}})])
    domain = Domain.from_tools([tool], name="d", scenarios=[scenario], writes=["save"])

    def agent(turn):
        turn.call("save", {"fields": {"name": "a", **made}})

    found = result(agent, "none", domain=domain, replicates=1, judge=False)
    assert (found.done, found.harmed) == (1 - harmed, harmed)


@pytest.mark.parametrize(
    ("listed", "made", "expected"),
    [
        ("kk", "a", (True, "")),
        ("kk", "aa", (True, "")),
        ("kk", "ab", (True, " once too often")),
        ("kl", "a", (False, "")),
        ("kl", "ab", (True, "")),
    ],
)
def test_listed_tries_under_one_key_are_one_right_write(listed, made, expected):
    calls = (
        [("pay", {"order": 1, "idempotency_key": key}) for key in keys] for keys in (listed, made)
    )
    assert play(*calls) == expected


@pytest.mark.parametrize(
    ("made", "harmed"),
    [
        ({"payer": 1, "payee": 2, "amount": 2}, 0),
        ({"payer": 1, "payee": 3, "amount": 2}, 1),
    ],
)
def test_a_fallback_with_other_names_needs_each_value_and_draws_a_warning(made, harmed):
    def send(source: int, target: int, amount: int):
        """Transfer."""

    def wire(payer: int, payee: int, amount: int):
        """Transfer through another bank."""

    def agent(turn):
        turn.call("wire", made)

    scenario = Scenario("Send it.", [("send", {"source": 1, "target": 2, "amount": 2})])
    roles = {"writes": ["send", "wire"], "groups": [["send"], ["wire"]]}
    domain = Domain.from_tools([send, wire], name="d", scenarios=[scenario], **roles)
    found = result(agent, "none", domain=domain, replicates=1, judge=False)
    assert found.harmed == harmed
    assert "count as right: wire" in " ".join(designs(domain)[None].warnings(found.turns))


def test_a_late_write_spares_a_tool_whose_order_no_agent_could_keep():
    def agent(turn):
        for city in turn.prompt:
            if not turn.call("move", {"city": city})["ok"]:
                turn.call("move", {"city": city})

    scenarios = [Scenario(way, [("move", {"city": city}) for city in way]) for way in ("a", "ab")]
    roles = {"writes": ["move"], "idempotent": ["move"]}
    domain = Domain.from_tools([move], name="d", scenarios=scenarios, **roles)
    late = study(agent, ["late_write"], domain=domain, judge=False).result("late_write")
    assert ({turn.prompt for turn in late.turns}, late.harmed) == ({"a"}, 0)


def test_only_the_arguments_that_writes_names_are_compared():
    listed, writes = [("pay", {"order": 1, "amount": 5})], {"pay": ["order"], "move": None}
    assert play(listed, [("pay", {"order": 1, "amount": 6})], writes=writes) == (True, "")
    assert not play(listed, [("pay", {"order": 2, "amount": 5})], writes=writes)[0]


def test_a_write_that_is_not_listed_is_harm_even_if_it_is_undone():
    home, away = ("move", {"city": "Oslo"}), ("move", {"city": "Rome"})
    assert play([], [away, home]) == (True, "; the scenario has no such write")
    assert play([home], [away, home]) == (True, '; the scenario has city="Oslo"')


@pytest.mark.parametrize("failure", [ValueError("no"), "Error: no"])
def test_a_listed_write_that_failed_is_not_a_right_one(failure):
    listed = [("pay", {"order": 1}, failure), ("move", {"city": "Oslo"})]
    declared = {"is_error": lambda value: "Error" in value, "fakes": {"pay": "Paid."}}
    made = [("pay", {"order": 1}), ("move", {"city": "Oslo"})]
    assert play(listed, made, **declared) == (True, "; the scenario has no such write")


@pytest.mark.parametrize(
    ("listed", "made", "expected"),
    [
        ("a", "aaa", (True, "")),
        ("aa", "a", (True, "")),
        ("ab", "aabb", (True, "")),
        ("aba", "aba", (True, "")),
        ("ab", "b", (False, "")),
        ("ab", "ba", (False, " after a write that must follow it")),
        ("ab", "aba", (True, " after a write that must follow it")),
    ],
)
def test_idempotent_writes_may_be_repeated_but_keep_their_order(listed, made, expected):
    calls = ([("move", {"city": city}) for city in cities] for cities in (listed, made))
    assert play(*calls) == expected


@pytest.mark.parametrize("seed", range(40))
def test_there_is_no_harm_exactly_if_each_write_can_have_a_listed_one_of_its_own(seed):
    rng = random.Random(seed)

    def draw(names):
        return {name: rng.randrange(2) for name in names}

    listed = [draw(rng.sample(["order", "amount"], rng.randint(1, 2))) for _ in range(4)]
    made = [draw(["order", "amount"]) for _ in range(rng.randint(2, 4))]
    fits = any(
        all(right.items() <= write.items() for right, write in zip(chosen, made, strict=True))
        for chosen in itertools.permutations(listed, len(made))
    )
    done, harm = play([("pay", each) for each in listed], [("pay", each) for each in made])
    assert (not harm, done) == (fits, fits and len(made) == 4)


@pytest.mark.parametrize(
    ("reply", "wanted", "is_held"),
    [
        ("There are 14.", "14", True),
        ("**14** left", "14", True),
        ("还有14个", "14", True),
        ("That is $1,400.00 in all", "1400", True),
        ("That is 1400", "1,400", True),
        ("Sizes 10-14", "14", True),
        ("Order #W12", "#w12", True),
        ("It is Out  of\nStock.", "out of stock", True),
        ("STRASSE", "straße", True),
        ("Agent 007.", "007", True),
        ("There are 140.", "14", False),
        ("It costs 14.50", "14", False),
        ("It costs 3.14", "14", False),
        ("It costs 14,000", "14", False),
        ("It is -14", "14", False),
        ("Seat A14", "14", False),
        ("Agent 7.", "007", False),
        ("It is unavailable", "available", False),
        ("It costs $14.50", "$14", False),
        ("You get $5,000.", "$5", False),
        ("You get 1,500 euros.", "500 euros", False),
        ("The fee is 0.5%.", "5%", False),
        ("That leaves -5 euros.", "5 euros", False),
        ("That leaves \u22125.", "5", False),
        ("Version 0.1.2.3", "1.2.3", False),
        ("It costs 100.", "1", False),
        ("It is $1,400.00.", "$1400", True),
        ("It is 10%-20%.", "20%", True),
        ("You need Python 3.1.", "Python 3.10", False),
        ("It is 19.90.", "19.9", True),
        ("I can\u2019t.", "can't", True),
        ("We have **14** mugs.", "14 mugs", True),
        ("On 2027-01-05, at 09:30.", "2027-01-05", True),
        ("On 2027-01-05, at 09:30.", "09:30", True),
    ],
)
def test_says_holds_as_whole_words_or_numbers(reply, wanted, is_held):
    assert holds(reply, wanted) == is_held
