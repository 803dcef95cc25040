import numpy as np
import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.opening import open_market
from nextbar.data.sources import read_market
from nextbar.features.labels import forward_moves
from nextbar.study.parsing import validated
from nextbar.study.settings import Study

PANEL = """permno,date,ret,size
1,2020-01-31,0.10,5
1,2020-02-28,-0.20,6
1,2020-03-31,0.05,7
2,2020-01-31,0.01,1
2,2020-02-28,0.02,2
2,2020-03-31,0.03,3
2,2020-04-30,0.04,4
2,2020-05-29,-0.01,4
2,2020-06-30,0.06,4
"""


def opened(folder, text, **settings):
    (folder / "panel.csv").write_text(text, encoding="utf-8")
    given = {"files": [str(folder / "panel.csv")], "interval": "month", "returns": "ret"} | settings
    study = validated(Study, given)
    return open_market(study, read=read_market(study))


def coming(data, symbol="1"):
    """The return that follows each of a symbol's rows, by month."""
    moves = forward_moves(data, 1)["forward_return"].round(9)
    rows = (data.bars["symbol"] == symbol) & data.members
    return {
        day.month: None if np.isnan(move) else move
        for day, move in zip(data.bars["date"][rows], moves[rows], strict=True)
    }


def test_a_past_return_is_the_outcome_of_the_row_before(tmp_path):
    data = opened(tmp_path, PANEL)
    assert coming(data) == {1: -0.2, 2: 0.05, 3: None}
    assert [column.name for column in data.columns] == ["size"]
    assert data.fill == "same_close"


def test_a_next_return_is_the_outcome_of_its_own_row_even_the_last(tmp_path):
    data = opened(tmp_path, PANEL, returns="ret,next")
    assert coming(data) == {1: 0.1, 2: -0.2, 3: 0.05}
    assert coming(data, "2")[6] == 0.06
    assert data.members.sum() == 9


def test_a_cut_hides_the_next_return_of_its_last_rows(tmp_path):
    data = opened(tmp_path, PANEL, returns="ret,next", end="2020-03-31")
    assert coming(data, "2") == {1: 0.01, 2: 0.02, 3: None}


@pytest.mark.parametrize(
    ("period", "expected"),
    [
        ("past", {1: 0.02, 2: None, 4: -0.01, 5: 0.06, 6: None}),
        ("next", {1: 0.01, 2: 0.02, 4: 0.04, 5: -0.01, 6: 0.06}),
    ],
)
def test_no_outcome_spans_a_missing_month(tmp_path, period, expected):
    data = opened(tmp_path, PANEL.replace("2,2020-03-31,0.03,3\n", ""), returns=f"ret,{period}")
    assert coming(data, "2") == expected
    assert any("Returns are missing in 1 place, for 2" in note for note in data.remarks.notes)


@pytest.mark.parametrize("missing", ["", "C", "-99", "-99.99", "NA"])
def test_a_row_with_no_return_keeps_its_other_columns(tmp_path, missing):
    data = opened(tmp_path, PANEL.replace("0.03,3", f"{missing},3"))
    assert coming(data, "2") == {1: 0.02, 2: None, 3: 0.04, 4: -0.01, 5: 0.06, 6: None}


@pytest.mark.parametrize(("sign", "returns"), [("", "ret"), ("%", "ret"), ("%", "ret,percent"), ("", "ret,percent")])
def test_percent_gives_what_fractions_do(tmp_path, sign, returns):
    table = pd.read_csv(pd.io.common.StringIO(PANEL))
    text = table.assign(ret=[f"{100 * value:.1f}{sign}" for value in table["ret"]]).to_csv(index=False)
    assert coming(opened(tmp_path, text, returns=returns)) == {1: -0.2, 2: 0.05, 3: None}


def test_a_delisting_return_joins_its_rows_return(tmp_path):
    text = PANEL.replace("size", "dlret").replace("0.05,7", "0.05,-0.5")
    text = "\n".join(line if "dlret" in line or "-0.5" in line else line[:-1] for line in text.splitlines())
    data = opened(tmp_path, text, delisting_return="DLRET")
    assert coming(data)[2] == pytest.approx(1.05 * 0.5 - 1)
    assert not data.columns


def test_a_stated_delisting_return_follows_the_last_close(tmp_path):
    assert coming(opened(tmp_path, PANEL, delisting_return=-0.3))[2] == pytest.approx(1.05 * 0.7 - 1)


def test_a_huge_return_is_no_split_and_a_total_loss_is_no_error(tmp_path):
    data = opened(tmp_path, PANEL.replace("0.03,3", "9,3").replace("0.05,7", "-1,7"))
    assert (coming(data, "2")[2], coming(data)[2]) == (9, pytest.approx(-1, abs=1e-5))
    assert set(data.remarks.findings["severity"]) == {"warning"}


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (PANEL, {"returns": None}, "pass --returns ret"),
        (PANEL, {"returns": "gain"}, "no column 'gain' to read as returns"),
        (PANEL + "2,2020-06-29,0.01,4\n", {}, "repeat a month"),
        (PANEL.replace(",0.0", ",0.5"), {}, "could be 5.% or 0.5.%"),
        (PANEL.replace("-0.20", "-1.5"), {"returns": "ret,fractions"}, "-1.5 for 1 on 2020-02-28"),
        (PANEL.replace("ret", "ret_lead"), {"returns": "ret_lead"}, "give its `period` too"),
        (PANEL.replace("\n1,2020", "\n2,2019"), {"interval": "day"}, "pass --interval month"),
        (PANEL, {"universe": {"min_price": 5}}, "need prices"),
        (PANEL, {"delisting_return": "dl"}, "no column 'dl' of delisting returns"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        opened(tmp_path, text, **settings)
