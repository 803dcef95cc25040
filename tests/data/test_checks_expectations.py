"""Expectations on the real columns: the built-in ones, a study's own, and their Data Docs."""

import tracemalloc
from datetime import date
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.checks import check_dataset, check_expectations, check_tables, screen_bars
from nextbar.data.simulated import simulate_market
from nextbar.data.tables import SideTable
from nextbar.study.inputs import Expectation, TableSettings

BARS = simulate_market(2, 100).bars.assign(pe=np.arange(200.0), sector="Energy")
KEYS = BARS[["date", "symbol"]].astype({"symbol": "category"}).assign(label=np.arange(200) % 2.0)
FEATURES = np.column_stack([np.arange(200), -np.arange(200)]).astype("float32")
BETWEEN = "expect_column_values_to_be_between"


def expect(kind=BETWEEN, on="bars", severity="critical", **kwargs):
    return Expectation(on=on, type=kind, kwargs=kwargs, severity=severity)


def table(rows, name="vix"):
    return SideTable(name, rows, TableSettings(file="vix.csv", lag=1), "vix.csv")


def where(column, operator, value):
    return {"type": "comparison", "column": {"name": column}, "operator": operator, "parameter": value}


class Page(HTMLParser):
    def __init__(self, *files):
        super().__init__()
        self.tags, self.text = set(), ""
        for file in files:
            self.feed(file.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_only_a_critical_failure_stops_the_run():
    asked = [
        expect(column="pe", max_value=189, severity="warning"),
        expect("expect_column_mean_to_be_between", column="pe", min_value=100, severity="info"),
        expect(column="pe", max_value=189, mostly=0.9),
        expect(column="pe", max_value=99, row_condition=where("symbol", "==", "S0000")),
        expect(column="date", min_value=date(2000, 1, 3)),
        expect("expect_column_max_to_be_between", column="date", min_value="2000-05-19"),
        expect("expect_table_row_count_to_equal", value=200),
        expect("expect_table_column_count_to_equal", value=9),
        expect(on="dataset", column="pe", max_value=0),
    ]
    result = screen_bars(BARS, expectations=asked)
    assert (result.refusal, len(result.bars)) == (None, 200)
    messages = result.findings.set_index("severity")["message"]
    assert len(messages) == 2 and "Observed: 99.5" in messages["info"]
    assert "10 rows of 200, first at symbol S0001, date 2000-05-08, pe 190" in messages["warning"]

    result = screen_bars(
        BARS, expectations=[expect("expect_column_values_to_be_in_set", column="sector", value_set=["Tech"])]
    )
    assert result.bars.empty and "sector Energy" in result.refusal and "severity" in result.refusal


def test_the_dataset_has_its_labels_and_features_as_columns():
    asked = [
        expect(on="dataset", column="down", min_value=-150),
        expect(
            "expect_column_pair_values_a_to_be_greater_than_b", "dataset", column_A="up", column_B="down", or_equal=True
        ),
        expect("expect_table_columns_to_match_set", "dataset", column_set=["date", "symbol", "label", "up", "down"]),
        expect("expect_column_to_exist", "dataset", "warning", column="sideways"),
    ]
    findings = check_dataset(FEATURES, ["up", "down"], KEYS, min_dates=1, expectations=asked)
    assert findings[["check", "severity"]].to_numpy().tolist() == [
        [BETWEEN, "error"],
        ["expect_column_to_exist", "warning"],
    ]
    assert "49 rows of 200" in findings["message"][0]


def test_the_feature_matrix_is_not_copied():
    keys = simulate_market(20, 2000).bars[["date", "symbol"]].assign(label=np.arange(40_000) % 2.0)
    features = np.random.default_rng(0).random((400, len(keys)), "float32").T
    asked = [expect(on="dataset", column="7", max_value=0.5)]
    check_expectations(asked, [])
    tracemalloc.start()
    findings = check_dataset(features, list(map(str, range(400))), keys, min_dates=1, expectations=asked)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(findings) == 1 and peak < features.nbytes / 3


def test_a_tables_keys_and_values_are_checked():
    rows = BARS[["date"]][:100].assign(level=20.0, empty=np.nan)
    assert check_tables([table(rows[["date", "level"]])]).empty
    rows.loc[5, "date"], rows.loc[7, "date"], rows.loc[9, "level"] = rows["date"][4], pd.NaT, np.inf
    findings = check_tables(
        [table(rows)], expectations=[expect(on="vix", column="level", min_value=21, severity="info")]
    )
    assert sorted(zip(findings["check"], findings["severity"], strict=True)) == [
        ("duplicate_key", "error"),
        ("empty_column", "warning"),
        (BETWEEN, "info"),
        ("infinite_value", "warning"),
        ("missing_key", "error"),
    ]
    assert findings["message"].str.contains("vix").all()


@pytest.mark.parametrize(
    ("expectation", "words"),
    [
        (expect("expect_column_values_to_be_betwen", column="pe"), f"Did you mean '{BETWEEN}'"),
        (expect(on="vixx", column="pe", min_value=0), "Did you mean 'vix'"),
        (expect(column="pe", min_val=0), "Did you mean 'min_value'"),
        (expect(min_value=0), "column: field required"),
        (expect(column="pe"), "min_value and max_value"),
        (expect(column="pe", min_value=0, mostly=90), "mostly"),
    ],
)
def test_a_bad_expectation_is_refused_with_no_data(expectation, words):
    with pytest.raises(InputError, match=words):
        check_expectations([expectation], ["vix"])


@pytest.mark.parametrize(
    ("expectation", "words"),
    [
        (expect(column="eps", min_value=0), "not there: 'eps'. Choose from: date, symbol.* pe"),
        (expect(column="sector", min_value=0), "cannot be evaluated"),
        (expect(column="pe", min_value=5, max_value=1), "greater than max_value"),
        (expect("expect_column_values_to_match_regex", column="sector", regex="("), "cannot be evaluated"),
        (
            expect("expect_column_values_to_match_like_pattern", column="sector", like_pattern="E%"),
            "cannot be evaluated",
        ),
        (expect("unexpected_rows_expectation", unexpected_rows_query="select * from {batch}"), "cannot be evaluated"),
        (expect(column="pe", min_value=0, row_condition=where("eps", ">", 1)), "eps"),
    ],
)
def test_one_that_does_not_suit_the_data_is_refused(expectation, words):
    with pytest.raises(InputError, match=words):
        screen_bars(BARS, expectations=[expectation])


def test_data_docs_describe_the_data_and_keep_users_text_as_text(tmp_path, caplog):
    text = "<marquee>$x</marquee>"
    bars = BARS.assign(symbol=text + BARS["symbol"], **{text: text}, open=BARS["open"].mask(BARS.index < 50))
    bars.loc[4, "close"] = -1
    asked = [
        expect("expect_column_values_to_be_in_set", on, "warning", column=text, value_set=[f"{text}!"])
        for on in ("bars", text)
    ]
    asked += [
        expect("expect_column_distinct_values_to_be_in_set", severity="warning", column=text, value_set=[f"{text}!"]),
        expect("expect_column_most_common_value_to_be_in_set", severity="warning", column=text, value_set=["a"]),
        expect(
            "expect_column_quantile_values_to_be_between",
            column="pe",
            quantile_ranges={"quantiles": [0.5], "value_ranges": [[0, 150]]},
        ),
        expect(
            "expect_column_values_to_not_match_regex",
            column="sector",
            regex=text,
            row_condition=where("sector", "!=", text),
        ),
        expect("expect_table_columns_to_match_ordered_list", severity="warning", column_list=[text]),
    ]
    screen_bars(bars, expectations=asked, docs=tmp_path)
    check_tables([table(bars[["symbol", "date", text]], text)], expectations=asked, docs=tmp_path)
    check_dataset(FEATURES, ["up", text], KEYS, min_dates=1, docs=tmp_path)

    assert sorted(page.parent.name for page in tmp_path.glob("*/index.html")) == ["bars", "dataset", "tables"]
    assert "marquee" not in Page(*tmp_path.rglob("*.html")).tags
    pages = {site: Page(tmp_path / site / "index.html").text for site in ("bars", "dataset", "tables")}
    assert f"{text}S0000, 2000-01-07, -1.0" in pages["bars"] and "0.75" in pages["bars"]
    assert "Passed: No two rows have the same symbol and date" in pages["tables"]
    assert f"Warning: expect_column_values_to_be_in_set(column='{text}'" in pages["tables"]
    assert f"{text}: -199 to 0, 0.0% missing" in pages["dataset"]
    assert not [site for site, page in pages.items() if "&lt;" in page or "Traceback" in page]
    assert "Traceback" not in caplog.text


def test_data_docs_need_no_network_and_count_findings_against_all_the_bars(tmp_path):
    bars = BARS.copy()
    bars.loc[4, "close"] = -1
    screen_bars(bars, docs=tmp_path)
    (file,) = (path for path in tmp_path.rglob("*") if path.is_file())
    page = Page(file)
    assert "://" not in file.read_text(encoding="utf-8") and "script" not in page.tags
    assert "1 finding in 200 bars" in page.text and "0.5% of 200 total rows" in page.text and "100% of" not in page.text
    assert page.text.count("Error: ") == 2 and "Warning: " not in page.text
    assert page.text.index("Error: Prices are positive") < page.text.index("Passed: ")
