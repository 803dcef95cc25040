"""How Yahoo spells symbols."""

import re

_SYMBOL = re.compile(r"[A-Z0-9^][A-Z0-9.=&_-]{0,31}")

_RESPELLINGS = {
    r"\$?(SPX|GSPC|SP500|S&P ?500)": "^GSPC",
    r"\$?(DJI|DJIA)": "^DJI",
    r"\$?(VIX|NDX|IXIC|RUT|FTSE|N225)": r"^\1",
    r"(BTC|ETH|SOL|XRP|DOGE)[/-]?USDT?": r"\1-USD",
    r"([A-Z]{3})[/-]?(USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR)": r"\1\2=X",
    r"([A-Z]+)[./ ]([ABC])": r"\1-\2",
    r"(\d)\.HK": r"000\1.HK",
    r"(\d\d)\.HK": r"00\1.HK",
    r"0*(\d{3})\.HK": r"0\1.HK",
    r"(\d{6})\.SH": r"\1.SS",
    r"(?:NYSE|NASDAQ|AMEX):(\w+)": r"\1",
    r"\$?(\w+)(?:\.US)?": r"\1",
}


def is_well_formed(symbol: str) -> bool:
    """Whether it can be put in a request's path as it is."""
    return _SYMBOL.fullmatch(symbol) is not None


def spelling_hint(symbol: str) -> str:
    """Empty unless the spelling is a known trap."""
    for pattern, spelling in _RESPELLINGS.items():
        if (match := re.fullmatch(pattern, symbol)) and (hint := match.expand(spelling)) != symbol:
            return f"Did you mean {hint}?"
    return ""


def unknown_reason(symbol: str) -> str:
    if hint := spelling_hint(symbol):
        return f"Yahoo does not know this symbol. {hint}"
    if re.search(r"[\s,;]", symbol):
        return "Yahoo does not know this symbol. Give each symbol by itself, as in: AAPL MSFT."
    return (
        "Yahoo does not know this symbol. It may be misspelt or delisted, or need its exchange's suffix, as in SAP.DE."
    )
