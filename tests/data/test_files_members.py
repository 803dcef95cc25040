"""Member lists that are not periods of membership under a header."""

import io

import pandas as pd
import pytest

from nextbar import InputError
from nextbar.data.files import read_members

# NAT is a ticker, and no missing date.
PERIODS = ["KO,2020-01-13,", "NAT,2020-01-13,2020-06-14", "NAT,2021-03-15,", "PG,2020-06-15,2021-03-14"]
FORMS = {
    "log": 'date,add,remove\n2021-03-15,NAT,PG\n2020-01-13,"KO, NAT"\n2020-06-15,PG,NAT',
    "long log": "Date,Ticker,Change\n2020-01-13,KO,Added\n2020-01-13,NAT,Added\n2020-06-15,NAT,Removed\n"
    "2020-06-15,PG,Added\n2021-03-15,PG,Removed\n2021-03-15,NAT,Added",
    "lists": 'date,tickers\n2020-01-13,"KO,NAT"\n2020-02-14,"KO,NAT"\n'
    "2020-06-15,\"KO,PG\"\n2021-03-15,\"['NAT', 'KO']\"",
    "long lists": "date,symbol,type\n2020-01-13,KO,stock\n2020-01-13,NAT,stock\n2020-06-15,KO,stock\n"
    "2020-06-15,PG,stock\n2021-03-15,KO,stock\n2021-03-15,NAT,stock",
}


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **settings):
        (tmp_path / "t.csv").write_text(text)
        return read_members(tmp_path / "t.csv", **settings)

    return write_and_read


def written(members):
    assert list(members.rows.dtypes.items()) == [
        ("symbol", "str"),
        ("first", "datetime64[ns]"),
        ("last", "datetime64[ns]"),
    ]
    return members.rows.to_csv(index=False).splitlines()[1:]


@pytest.mark.parametrize("text", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_periods(read, text):
    assert written(read(text)) == written(read_members(pd.read_csv(io.StringIO(text)))) == PERIODS


def test_periods_need_no_header(read):
    members = read("\n".join(PERIODS).replace(",", "\t"))
    assert written(members) == PERIODS and "no header" in members.notes[0]


def test_a_list_that_nobody_leaves_is_told_to_be_of_survivors(read):
    for members in (
        read("Symbol,Security,Date added\nKO,Coke,2020-01-13"),
        read("symbol,first,reviewed\nKO,2020-01-13,2024-03-13", columns={"last": ""}),
        read("symbol,date\nKO,2020-01-13", columns={"first": "date"}),
    ):
        assert written(members) == ["KO,2020-01-13,"] and "survivors" in members.notes[0]


def test_a_ticker_may_change_hands_in_one_day(read):
    members = read("date,add,remove\n2020-01-13,KO,\n2020-06-15,KO,KO")
    assert written(members) == ["KO,2020-01-13,2020-06-14", "KO,2020-06-15,"]


def test_a_column_of_ones_and_zeros_must_pick_the_rows(read):
    text = "date,symbol,in_index\n2020-01-13,KO,1\n2020-01-13,PG,0"
    with pytest.raises(InputError, match=r"`where` to {in_index: 1}"):
        read(text)
    assert written(read(text, where={"in_index": 1})) == ["KO,2020-01-13,"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,add,remove\n2020-01-13,KO,PG", "line 2: PG is removed while it is not a member. A log must begin"),
        ("date,add,remove\n2020-01-13,KO,\n2020-06-15,KO,", "line 3: KO is added while it is a member"),
        ("date,symbol,action\n2020-01-13,KO,add\n2020-06-15,KO,renamed", "line 3: 'renamed' is neither"),
        ("date,symbol\n2020-01-13,KO\n2020-06-15,PG", "not whole lists of members.*{first: HEADER}"),
        ("date,tickers\n2020-01-13,KO,PG\n2020-06-15,KO,NAT", "line 2 has more cells than the header"),
        ("symbol,first,gone\nKO,2020-01-13,2021-03-15", "no last column"),
        ("symbol,date,end\nKO,2020-01-13,2021-03-15", "no first column"),
        ("co,since,till\nKO,2020-01-13,2021-03-15", "no symbol column"),
    ],
)
def test_bad_lists(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_shared_lists(shared_data):
    def read(name):
        return read_members(shared_data / "traps" / f"members_{name}")

    periods = ["WOK,2019-06-17,", "YAK,2019-01-15,2019-06-16", "ZED,2019-01-15,"]
    assert written(read("changes.csv")) == written(read("by_date.csv")) == periods
    lines = (shared_data / "traps" / "members_no_header.txt").read_text().replace("\t", ",").splitlines()
    assert written(read("no_header.txt")) == lines
    assert written(read("added_only.csv")) == ["YAK,2019-06-17,", "ZED,2019-01-15,"]
    assert "survivors" in read("added_only.csv").notes[0]
    with pytest.raises(InputError, match="two memberships of ZED overlap"):
        read("overlap.csv")


def test_real_periods_come_back_from_their_log(shared_data):
    periods = read_members(shared_data / "context" / "sp500_members.csv").rows
    joins = periods.assign(date=periods["first"], action="added")
    leaves = periods.dropna().assign(date=lambda rows: rows["last"] + pd.Timedelta(days=1), action="removed")
    log = pd.concat([joins, leaves], ignore_index=True)[["date", "symbol", "action"]]
    pd.testing.assert_frame_equal(read_members(log).rows, periods)
