import pandas as pd

from nextbar.data.sources import respell


def test_a_second_spelling_of_a_symbol_is_named_and_not_guessed_at():
    given = pd.Series(["aapl", "AAPL", "BRK.B", "OTHER"])
    symbols, notes = respell(given, pd.Index(["AAPL", "BRK-B"]), "eps.csv")
    assert list(symbols) == ["aapl", "AAPL", "BRK-B", "OTHER"]
    assert notes == [
        "eps.csv: read BRK.B as BRK-B, as the bars spell it.",
        "eps.csv: aapl is not AAPL, so those rows are not used. If they are the same, spell them alike.",
    ]
