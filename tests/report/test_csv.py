import csv
import io

import pytest

from pytest_setshift.report.csv import render


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text), strict=True))


def test_a_row_per_replicate(scripted):
    rows = rows_of(scripted.text("csv"))
    assert len(rows) == 4 * (9 + 2) * 3
    chosen = [r for r in rows if (r["agent"], r["endpoint"]) == ("sim:exhaustive", "ABCA")]
    assert [row["replicate"] for row in chosen] == ["0", "1", "2"]
    for row in chosen:
        assert float(row["phi"]) == pytest.approx(1 / 27)
        assert (row["scripted"], row["complete"], row["tasks_solved"]) == ("TRUE", "TRUE", "")


def test_weights_give_back_a_ratio_of_sums(scripted):
    key = ("sim:exhaustive", "all")
    [result] = [r for r in scripted.report.results if (r.agent, r.dynamics) == key]
    rows = [r for r in rows_of(scripted.text("csv")) if (r["agent"], r["dynamics"]) == key]
    pairs = [(float(r["chain_following"] or 0), float(r["chain_following.weight"])) for r in rows]
    mean = sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
    assert mean == pytest.approx(result.metrics["chain_following"].mean)


def test_text_is_guarded_and_numbers_are_not(hostile):
    row = next(row for row in rows_of(hostile.text("csv")) if row["policy"])
    [header] = [name for name in row if "<img" in name]
    assert {text[:5] for text in (header, row["model"], row["policy"], row["schedule"])} == {
        "'=1+1"
    }
    assert (row[header], row["metric.seed"], row["seed"]) == ("-0.5", "-0.5", "0")
    assert "\x1b" not in hostile.text("csv")


@pytest.mark.parametrize("start", ["=", "+", "-", "@", "\t", "\r", " =", "\n="])
def test_every_start_of_a_formula_is_guarded(partial, start):
    report = partial.report
    report.studies[0].model = f'{start}A1,"'
    assert rows_of(render(report, partial.folder))[0]["model"].startswith("'")


def test_lost_results_keep_their_rows(partial):
    rows = rows_of(partial.text("csv"))
    assert {row["complete"] for row in rows} == {"FALSE"}
    assert [(row["endpoint"], bool(row["lost"]), row["completion"]) for row in rows] == [
        *[("AB", False, "0.0")] * 2,
        *[("ABC", True, "")] * 2,
        *[("", True, "")] * 2,
    ]
