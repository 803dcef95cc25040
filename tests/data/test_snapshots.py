from datetime import date

import numpy as np
import pandas as pd
import pytest

from nextbar.data.snapshots import content_hash, load_snapshot, save_snapshot
from nextbar.errors import NextbarError

DAYS = pd.to_datetime(["2024-01-02", "2024-01-03", "2024-01-02"]).as_unit("ns")
BARS = pd.DataFrame({"date": DAYS, "symbol": ["A", "A", "B"], "close": [1.5, np.nan, 3.0]})
TABLES = {
    "text": BARS.assign(sector=["010", None, "10"], after_gap=[False, True, False]),
    "no symbol": BARS.drop(columns="symbol"),
    "no date": pd.DataFrame({"symbol": ["A", "B", "C"], "sector": pd.Categorical(["x", "y", None])}),
    "other dates": BARS.assign(last=np.array(["9999-12-31", "NaT", "2020-01-01"], "datetime64[s]")),
    "objects": BARS.assign(day=[date(2020, 1, 1), None, date(2020, 1, 2)], pe=np.array([1.0, None, 2], object)),
}


def test_the_names_of_stored_snapshots_do_not_change():
    assert content_hash(BARS.assign(after_drop=[False, True, False])) == "c9d695810694a5bf9719afc3"


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_any_table_comes_back_and_every_column_counts(tmp_path, table):
    loaded = load_snapshot(tmp_path, save_snapshot(tmp_path, table))
    assert loaded.astype(object).fillna(-1).equals(table.astype(object).fillna(-1))
    hashes = {content_hash(table.assign(**{name: table[name].array[[1, 2, 0]]})) for name in table}
    assert len(hashes | {content_hash(table)}) == table.shape[1] + 1


def test_flags_that_mark_nothing_make_no_new_snapshot(tmp_path):
    assert save_snapshot(tmp_path, BARS.assign(after_drop=False, after_gap=False)) == content_hash(BARS)


@pytest.mark.parametrize("kept", [0, 40, -20])
def test_saving_again_mends_a_damaged_snapshot(tmp_path, kept):
    data_hash = save_snapshot(tmp_path, BARS)
    (file,) = tmp_path.iterdir()
    file.chmod(0o644)
    whole = file.read_bytes()
    file.write_bytes(whole[:kept] + b"damage" + whole[kept:][6:] if kept else b"")
    with pytest.raises(NextbarError, match="altered"):
        load_snapshot(tmp_path, data_hash)
    pd.testing.assert_frame_equal(load_snapshot(tmp_path, save_snapshot(tmp_path, BARS)), BARS)
