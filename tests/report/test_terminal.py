import random

import pytest

from pytest_setshift.report import terminal


@pytest.mark.parametrize("seed", range(10))
def test_a_table_breaks_no_name_and_fits_where_its_words_allow(seed):
    rng = random.Random(seed)

    def words(most):
        return ["".join(rng.choices("ab_-", k=rng.randint(3, 30))) for _ in range(most)]

    rows = [[" ".join(words(3)), "1.00", " ".join(words(8))] for _ in range(4)]
    lines = terminal.table(["tool", "coped", "diagnosis"], rows)
    assert sorted(" ".join(lines[1:]).split()) == sorted(" ".join(map(" ".join, rows)).split())
    assert max(map(len, lines)) <= terminal.WIDTH


def test_a_long_name_of_a_tool_stays_on_its_row(mixed):
    rows = [line.split() for line in terminal.summary(mixed.report)]
    assert ["get_stock_level_for_warehouse", "1.00", "0.00", "0.00"] in rows


def test_a_change_without_a_result_cannot_be_mistaken_for_lost_reply(careless):
    report = careless.report
    report.results = [
        each for each in report.results if (each.tool, each.name) != ("stock", "down")
    ]
    [row] = [line for line in terminal.summary(report) if line.startswith("stock  ")]
    assert row.split() == ["stock", "1.00", "no", "result", "0.00", "-"]
