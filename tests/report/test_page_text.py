from nextbar.tasks.pages import MOST_ROWS, page_text
from nextbar.train.record import train_name


def test_a_long_table_keeps_both_ends_and_says_so():
    text = page_text([], {}, [{"Rank": rank} for rank in range(MOST_ROWS + 7)])
    assert "the first 500 and the last 500 of 1,007 rows" in text
    assert "| 499 |\n| 507 |" in text
    assert text.endswith("| 1006 |")


def test_a_name_cannot_become_markup():
    text = page_text(["<img src=x> [a](b)"], {}, [{"Symbol": "A|B\n*C*"}])
    assert text.splitlines()[::4] == [r"&lt;img src=x&gt; \[a\](b)", r"| A\|B \*C\* |"]


def test_a_training_run_is_named_by_what_changed():
    before = {"label": "direction", "horizon": "1", "folds": "5", "window": "500", "data_hash": "a", "files": "a"}
    params = {"label": "/a/b.py:mine", "horizon": "5", "folds": "3", "data_hash": "b", "files": "a" * 50}
    assert train_name(params, before, "2020-01-02") == "train mine-5 to 2020-01-02; folds=3; other files; window=none"
    assert train_name(before, {}, "2020-01-02") == "train direction-1 to 2020-01-02"
