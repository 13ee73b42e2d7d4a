"""One spelling for each stock, whichever vendor wrote it."""

import re
from collections.abc import Collection

import polars as pl

EXCHANGES = {"SH": "SH", "SS": "SH", "XSHG": "SH", "SZ": "SZ", "XSHE": "SZ", "BJ": "BJ", "BJSE": "BJ", "XBSE": "BJ"}
EXCHANGES |= {"SHSE": "SH", "SZSE": "SZ", "CSI": "CSI"}
_NAMES = "|".join(sorted(EXCHANGES, key=len, reverse=True))
QUALIFIED = re.compile(rf"(?<![A-Z\d])(?:({_NAMES})[.#_]?(\d{{6}})|(\d{{6}})[._]?({_NAMES}))(?![A-Z\d])")
OURS, BARE = re.compile(r"[0-9]{6}\.(SH|SZ|BJ)"), re.compile(r"['=\"\d.]+")
# The first digits of a stock's code tell its exchange. An index's do not: 000001 is a bank, and the Shanghai Composite.
STOCK_CODES = {"SH": r"60[0135]|68[89]|900", "SZ": r"00[0-3]|30[0-2]|20[01]", "BJ": r"920|4[03]\d|8[37]\d"}
INDEX = r"^(000\d{3}\.SH|88\d{4}\.SH|999999\.SH|399\d{3}\.SZ|899\d{3}\.BJ|\w{6}\.(CSI|SI|WI)|\^.+)$"
# Funds, bonds, repos and B-shares, with or without their exchange.
NOT_STOCK = r"^(([125]\d|0[12]|90|7\d)\d{4}\.SH|[12]\d{5}\.SZ|[15]\d{5})$"
SAME_INDEX = {"399300.SZ": "000300.SH", "399905.SZ": "000905.SH", "399852.SZ": "000852.SH", "999999.SH": "000001.SH"}
INDICES = {"csi500": "000905.SH", "csi300": "000300.SH", "sse50": "000016.SH", "csi1000": "000852.SH"}
# A folder of files named so holds no symbols in its names.
NOT_TICKERS = {
    "BARS",
    "DATA",
    "PRICE",
    "PRICES",
    "STOCK",
    "STOCKS",
    "DAILY",
    "QUOTE",
    "QUOTES",
    "TABLE",
    "SHEET",
    "FILE",
}


def standard(symbol: str, bare: bool = False) -> str:
    """`sh.600000` as `600000.SH`. With `bare`, also a code without its exchange or its leading zeros."""
    if OURS.fullmatch(symbol):
        return SAME_INDEX.get(symbol, symbol)
    code = re.sub(r"^[='\"\s]+|[\"\s]+$", "", symbol).upper()
    if match := QUALIFIED.fullmatch(code):
        symbol = f"{match[2] or match[3]}.{EXCHANGES[match[1] or match[4]]}"
    elif bare and (digits := re.fullmatch(r"(\d{1,6})(\.0+)?", code)):
        code = digits[1].zfill(6)
        found = [exchange for exchange, starts in (STOCK_CODES | {"SZ ": "399"}).items() if re.match(starts, code)]
        symbol = f"{code}.{found[0].strip()}" if found else symbol
    return SAME_INDEX.get(symbol, symbol)


def spellings(symbols: Collection[str], chinese: bool) -> dict[str, str]:
    """Bare codes are A-shares in a Chinese vendor's table, or where all fit and one has its six digits."""
    bare = [symbol for symbol in symbols if BARE.fullmatch(symbol)]
    fit = all(standard(symbol, True) != symbol for symbol in bare) and any(re.search(r"\d{6}", s) for s in symbols)
    return {symbol: standard(symbol, chinese or fit) for symbol in symbols}


def spelt_as(symbols: pl.Series, known: Collection[str]) -> pl.Series:
    """Symbols of a second table, such as members or holdings, in the spelling that the bars use."""
    known = set(known)
    if not (unknown := set(symbols.drop_nulls().unique()) - known):
        return symbols
    by_key = {ticker_key(symbol): symbol for symbol in sorted(known)}
    changes = {old: by_key.get(ticker_key(standard(old, True)), standard(old)) for old in unknown}
    return symbols.replace(changes)


def ticker_key(symbol: str) -> str:
    """What BRK.B, BRK-B, BRK/B, brk b and BRK.B.US have in common."""
    return re.sub(r"[-/_ ]", ".", symbol.upper()).removesuffix(".US")


def one_spelling(symbols: Collection[str], known: Collection[str] = ()) -> dict[str, str]:
    """For symbols that are one ticker, the spelling that is `known`, or else the same one whatever their order."""
    if not (symbols := [symbol for symbol in symbols if symbol not in known and not OURS.fullmatch(symbol)]):
        return {}
    in_order = sorted(symbols, key=lambda symbol: (symbol == ticker_key(symbol), symbol))
    chosen = {ticker_key(symbol): symbol for symbol in [*in_order, *known]}
    return {symbol: new for symbol in symbols if (new := chosen[ticker_key(symbol)]) != symbol}


def symbol_in(name: str) -> str | None:
    """The symbol in a file's name: `SH#600000`, `600000_qfq`, `aapl.us`, `aapl_us_d` or `AAPL_data`."""
    if match := QUALIFIED.search(name.upper()) or re.match(r"\d{6}(?!\d)(\.[A-Z]{1,2}$)?|\d{1,5}$", name):
        return match[0]
    ticker = r"\^?[A-Z]{1,5}(?:[.-][A-Z]{1,2})??"
    match = re.fullmatch(rf"({ticker})(?:\.US|_US_D)?(?: \(\d+\))?", name.upper()) or re.fullmatch(
        rf"({ticker})(?:[_ ](?i:data|daily|history|historical|prices?|stock|[\d-]+))+(?: \(\d+\))?", name
    )
    return match[1] if match and match[1] not in NOT_TICKERS else None
