"""Which security a broker's line is about. The same digits mean one stock in Shenzhen and another in Hong Kong."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from resgat.data.brokers.export import Export, Line, currency_in
from resgat.data.brokers.rows import DAMAGED
from resgat.data.symbols import standard

ELSEWHERE = "other"
# In this order: 沪港通 is Hong Kong. An empty exchange says nothing about the code.
MARKETS = {
    r"^SEHKNTL$|^SEHKSTAR$": "SH",
    r"^SEHKSZSE$|^CHINEXT$": "SZ",
    r"港|HK": "HK",
    r"B$|B股|美|场外|开放|OTC|理财|NYSE|NASDAQ|ARCA|^US$": ELSEWHERE,
    r"沪|上海|上A|上交|上证|科创|^(SH|SS|SSE|SHSE|XSHG)A?$": "SH",
    r"深|创业|^(SZ|SZSE|XSHE)A?$": "SZ",
    r"京|北交|北A|^(BJ|BSE|BJSE)A?$": "BJ",
    r"^[\d-]*$|^A股$|股转|三板|特转|主板|中小板|^CN$|^SMART$": "",
}
STOCKS = r"(?i)|stocks?|stk|equity|equities|common|adr|reit|股票|A股"


class Security(NamedTuple):
    symbol: str
    is_other: bool = False
    """Of another market, currency or kind, whatever stock of the data has the same symbol."""
    is_doubtful: bool = False
    """A code that has lost its leading zeros, with no market beside it."""


def security_of(export: Export, line: Line, currency: str) -> Security:
    code, written = export.text(line, "symbol"), export.text(line, "currency")
    if not code or DAMAGED in code:
        raise line.row.refusal("it has no symbol that can be read, and is no total. Correct it, or remove it.")
    foreign = (currency_in(written) or written.upper()) != currency and not re.fullmatch(r"\d*", written)
    if foreign or not re.fullmatch(STOCKS, export.text(line, "kind")):
        return Security(code, is_other=True)
    if currency != "CNY":
        return Security(code)
    market = export.text(line, "market")
    exchange = next((name for pattern, name in MARKETS.items() if re.search(pattern, market.upper())), None)
    if exchange is None:
        raise line.row.refusal(f"the market '{market}' is unknown. Write SH, SZ, BJ or HK.")
    digits = re.fullmatch(r"(\d{1,6})(\.0+)?", code)
    in_hong_kong = re.fullmatch(r"(?i)HK\.?(\d{1,5})|(\d{1,5})\.(?:HK|HGT|SGT)", code)
    if in_hong_kong or (digits and (exchange == "HK" or re.fullmatch(r"0\d{4}" if exchange else r"\d{5}", digits[1]))):
        return Security(f"{re.findall(r'[0-9]+', code)[0]:0>5}.HK", is_other=True)
    if exchange in (ELSEWHERE, "HK"):
        return Security(code, is_other=True)
    if digits:
        symbol = standard(f"{digits[1]:0>6}.{exchange}") if exchange else standard(digits[1], bare=True)
        return Security(symbol, is_doubtful=len(digits[1]) < 6 and not exchange)
    if exchange and re.fullmatch(r"[A-Z]{3,}\d{,3}", code):  # A broker's own entry, such as a quota for new issues.
        return Security(code, is_other=True)
    if not re.fullmatch(r"\d{6}\.[A-Z]{2,3}|[A-Za-z][A-Za-z .-]*", symbol := standard(code)):
        raise line.row.refusal(f"'{code}' is not a symbol. Write it as 600000.SH.")
    if exchange and not symbol.endswith(exchange):
        raise line.row.refusal(f"{code} is not a code of the market '{market}'. Correct one of them.")
    return Security(symbol)


def stock_finder(symbols: Sequence[str], renamed: Mapping[str, str]) -> Callable[[str], int | None]:
    """Gives a symbol's place among the data's, however either is spelt, and also by an earlier code."""

    def key(symbol: str) -> str:
        return re.sub(r"[ /_-]", ".", standard(symbol, bare=True).upper())

    places = {key(symbol): stock for stock, symbol in enumerate(symbols)}
    places = {key(old): places[key(new)] for old, new in renamed.items() if key(new) in places} | places
    return lambda symbol: places.get(key(symbol))
