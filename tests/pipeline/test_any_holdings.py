"""However a holdings file is rearranged, retyped or cut short, the outcome is the true positions or a refusal."""

import random
import re
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from resgat.backtest.exchange import open_exchange
from resgat.backtest.settings import CostSettings, TradingSettings
from resgat.data import InputError, calendars
from resgat.data.markets import CHINA
from resgat.pipeline.config.nightly import NightlySettings
from resgat.pipeline.nightly.account_record import STOCK_COLUMNS, AccountRecord
from resgat.pipeline.nightly.checking import CheckedAccount
from resgat.pipeline.nightly.request import Options, read_request
from tests.data import exports
from tests.data.exports import TERMINALS, Held, as_bytes

EVE, TONIGHT, CASH = date(2017, 3, 9), date(2017, 3, 10), Decimal("25000.5")
LAYOUTS = {name: terminal.holdings for name, terminal in TERMINALS.items()} | {"by_hand": exports.by_hand}
SELF_CHECKING = ["tonghuashun", "before_clearing", "interactive_brokers"]
"""These have a total, so that even a first night can tell when they are cut short."""
AMOUNT = re.compile(r"[1-9]\d{0,4}(\.\d+)?|\d+\.\d+")


@pytest.fixture(scope="module")
def account(panel):
    """Five holdings tonight, and the record of a night on which half of the first was still to be bought."""
    panel = panel.part(range(panel.day_after(EVE) - 30, panel.day_after(TONIGHT)))
    steady = np.flatnonzero(panel.traded[-2:].all(axis=0) & (panel.adjustment[-1] == panel.adjustment[-2]))
    stocks, counts = steady[[0, 1, 9, -2, -1]], [2400, 12_345, 1000, 700, 30_000]
    held = [
        Held(panel.symbols[stock], shares, Decimal(f"{panel.close[-1, stock]:.2f}"), bought=1200 * (shares == 2400))
        for stock, shares in zip(stocks, counts, strict=True)
    ]
    rows = [
        (row.symbol, row.yesterday, 0, panel.close[-2, stock], 0.2, row.bought, 99, row.bought, 0)
        for row, stock in zip(held, stocks, strict=True)
    ]
    cash = float(CASH) + 1200 * panel.vwap[-1, stocks[0]]
    exchange = open_exchange(panel, range(len(panel.dates))[-2:], TradingSettings(), CostSettings())
    return exchange, held, AccountRecord(EVE, cash=cash, stocks=pl.DataFrame(rows, STOCK_COLUMNS, orient="row"))


def outcome(file, layout, exchange, before):
    """None for a refusal."""
    cash = None if layout in [*SELF_CHECKING, "by_hand"] else float(CASH)
    try:
        request = read_request(Options(file, cash, None, None, None), NightlySettings(), CHINA)
        checked = CheckedAccount(request, before, exchange, calendars.calendar_of("cn"))
    except InputError:
        return None
    shares = checked.statement.shares
    found = {exchange.panel.symbols[stock]: shares[stock] for stock in np.flatnonzero(shares)}
    is_empty = not found and not checked.statement.cash
    return None if checked.doubts or is_empty else (found, checked.statement.cash)


def rearranged(rows, rng):
    header = next((n for n, row in enumerate(rows) if {"证券代码", "stock_code", "sid", "symbol"} & set(row)), None)
    if header is not None and rng.random() < 0.6:
        order = rng.sample(range(len(rows[header])), len(rows[header]))
        rows = rows[:header] + [[row[n] for n in order] for row in rows[header:]]
    for _ in range(rng.choice([0, 0, 1, 2])):
        moved = rows.pop(rng.randrange(len(rows)))
        rows.insert(rng.randrange(len(rows) + 1), moved)
    for _ in range(rng.choice([0, 0, 1, 2])):
        rows.insert(
            rng.randrange(len(rows) + 1), rng.choice([[], ["My account, as of today"], ["持仓明细"], rng.choice(rows)])
        )
    return rows


def retyped(rows, rng):
    numbers = rng.choice(
        [
            lambda text: text,
            lambda text: f"{Decimal(text):,}",
            lambda text: f"{Decimal(text):,.2f}",
            lambda text: f"{Decimal(text):.3f}",
            lambda text: f"{Decimal(text):,}".replace(",", " "),
            lambda text: f"{Decimal(text):,}".translate(str.maketrans(",.", ".,")),
            lambda text: text.translate({ord(digit): ord(digit) + 0xFEE0 for digit in "0123456789"}),
            lambda text: text if "." in text else f"{text}股",
            lambda text: f" {text} ",
        ]
    )
    codes = rng.choice(
        [lambda code: code, lambda code: code.lstrip("0"), lambda code: f"'{code}", lambda code: f"{int(code)}.0"]
    )
    words = rng.choice([str, str, str.upper, str.lower])

    def cell(text):
        if code := re.fullmatch(r'(?:=")?([036]\d{5})"?', text):
            return codes(code[1]) if rng.random() < 0.9 else text
        return numbers(text) if AMOUNT.fullmatch(text) else words(text)

    return [[cell(text) for text in row] for row in rows]


def saved(rows, rng, is_cut):
    if not is_cut and rng.random() < 0.15:
        with xlsxwriter.Workbook("mine.xlsx", {"strings_to_numbers": True, "strings_to_formulas": False}) as book:
            border = rng.choice([len(rows), rng.randrange(len(rows))])
            for part in (rows[:border], rows[border:]):
                sheet = book.add_worksheet()
                for n, row in enumerate(part):
                    sheet.write_row(n, 0, row)
        return "mine.xlsx"
    content = as_bytes(
        rows, rng.choice(",\t;|"), rng.choice(["utf-8", "utf-8-sig", "gbk", "utf-16"]), rng.choice(["\n", "\r\n"])
    )
    Path("mine.txt").write_bytes(content[: rng.randrange(len(content))] if is_cut else content)
    return "mine.txt"


def true_rows(layout, held):
    return [[str(cell) for cell in row] for row in LAYOUTS[layout](held, CASH, TONIGHT)]


def test_the_outcome_is_the_true_positions_or_a_refusal(account):
    exchange, held, before = account
    truth, seen = {row.symbol: row.shares for row in held}, Counter()

    @settings(max_examples=10 * settings.default.max_examples)
    @given(st.sampled_from(sorted(LAYOUTS)), st.integers(0, 2**32), st.booleans(), st.booleans())
    def check(layout, seed, is_cut, is_first_night):
        rng, rows = random.Random(seed), true_rows(layout, held)
        rows = retyped(rearranged(rows, rng) if not (is_first_night and is_cut) else rows, rng)
        can_tell = not is_first_night or not is_cut or layout in SELF_CHECKING
        result = outcome(
            saved(rows, rng, is_cut and can_tell), layout, exchange, AccountRecord() if is_first_night else before
        )
        seen["refused" if result is None else "read"] += 1
        if result:
            assert result[0] == truth, rows
            assert (is_first_night and result[1] is None) or result[1] == pytest.approx(float(CASH), abs=1), rows

    check()
    assert min(seen["refused"], seen["read"]) > 0.2 * seen.total(), seen


@pytest.mark.parametrize("layout", sorted(LAYOUTS))
def test_a_file_cut_at_any_byte(account, layout):
    exchange, held, before = account
    content, truth = as_bytes(true_rows(layout, held), encoding="gbk"), {row.symbol: row.shares for row in held}
    for size in range(len(content) + 1):
        Path("mine.txt").write_bytes(content[:size])
        result = outcome("mine.txt", layout, exchange, before)
        assert result is None or result[0] == truth, content[:size]
    assert result == (truth, float(CASH))
