"""An account's positions and cash, from a file as a person or a broker saves it."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from pathlib import Path
from typing import NamedTuple

from resgat.core.errors import InputError
from resgat.data.brokers.export import (
    COLUMNS,
    NUMBER,
    SCALED,
    Export,
    Line,
    currency_in,
    date_of,
    read_export,
)
from resgat.data.brokers.rows import Row
from resgat.data.brokers.securities import Security, security_of
from resgat.data.brokers.statement import POSITIONS

HELD_NOW, SETTLED, VAGUE = (COLUMNS["held"][kind] for kind in ("now", "settled", "vague"))
NAMES = {"shares": [*HELD_NOW, *SETTLED, *VAGUE], **COLUMNS["holdings"]}
NUMERIC = ["shares", "sellable", "frozen", "bought", "sold", "yesterday", "price", "value", "cash"]
NEEDS = "needs a header with the columns symbol and shares, or 证券代码 and 股票余额. Others go in nightly.columns."
WRITTEN_DATE = r"20\d\d[-/.年]\d\d?[-/.月]\d\d?|[A-Z][a-z]{2,8} \d\d?, 20\d\d|(?:日期|时间|[Dd]ate)[: ]*(20\d{6})\b"
VALUE_SLACK = 0.005


class Position(NamedTuple):
    place: str
    security: Security
    shares: float
    name: str = ""
    unavailable: float = 0.0
    """Shares that could not be sold when the file was saved."""
    bought: float | None = None
    """Today, if the file tells."""
    price: float | None = None
    value: float | None = None


class Holdings(NamedTuple):
    source: str
    positions: list[Position]
    cash: float | None
    saved: datetime | None = None
    dated: date | None = None
    """The day that the file itself names."""
    total: float | None = None
    """The market value that it gives for all its positions."""
    account: str = ""


def read_holdings(
    path: str | Path | None,
    cash: float | None = None,
    currency: str = "CNY",
    columns: Mapping[str, str] | None = None,
    account: str = "",
) -> Holdings:
    """`cash` takes the place of any that the file gives. Without a file, the account holds no stock yet."""
    if cash is not None and not (math.isfinite(cash) and cash >= 0):
        raise InputError(f"The cash is {cash}. Give an amount of 0 or more.")
    if path is None:
        return Holdings("--cash", [], cash)
    path = Path(path).expanduser()
    export = read_export(path, NAMES, NUMERIC, columns or {}, POSITIONS, NEEDS)
    is_shared = len({export.text(line, "account") for line in export.lines} - {""}) > 1
    lines, account = export.of_account(account)
    positions = [_position(export, line, currency) for line in lines]
    _refuse_repeats(export, lines, positions)
    if cash is None:
        cash = _cash(export, lines, currency, is_shared)
    saved, total = datetime.fromtimestamp(path.stat().st_mtime, UTC), None if is_shared else _total(export, currency)
    return Holdings(str(path), positions, cash, saved, _date(export, lines), total, account)


def is_worth(shares: float, price: float, value: float) -> bool:
    """Within what rounding a price or a value explains."""
    return abs(shares * price - value) <= VALUE_SLACK * abs(value) + 1


def _position(export: Export, line: Line, currency: str) -> Position:
    def count(name: str) -> float | None:
        return export.shares_in(line, line.column(export.names[name]))

    security = security_of(export, line, currency)
    price, value = export.number(line, "price"), export.number(line, "value")
    bought, sold, yesterday, sellable, frozen = map(count, ["bought", "sold", "yesterday", "sellable", "frozen"])
    shares = _shares(export, line, bought, sold, sellable, value / price if price and value is not None else None)
    if shares > 0 and re.fullmatch(r"(?i)[^买]*(short|sell|空|卖)[^买]*", export.text(line, "side")):
        raise line.row.refusal("it is marked as short or sold. Give one day's holdings, with shorts negative.")
    if sellable is None and line.column(export.names["sellable"]):
        sellable = 0.0
    if min(sellable or 0, frozen or 0, bought or 0) < 0 < shares:
        raise line.row.refusal("it has a negative count of shares beside a long position. Export the file again.")
    if sellable is not None and sellable > shares >= 0 and not security.is_other:
        raise line.row.refusal(
            f"{sellable:,.0f} shares can be sold, and only {shares:,.0f} are held. Check the columns."
        )
    unavailable = max(min(frozen or 0.0, shares) if sellable is None else shares - sellable, 0.0)
    if bought is None and yesterday is not None:
        bought = max(shares - yesterday, 0.0)
    return Position(line.row.place, security, shares, export.text(line, "name"), unavailable, bought, price, value)


def _shares(
    export: Export, line: Line, bought: float | None, sold: float | None, sellable: float | None, valued: float | None
) -> float:
    """What is held now. Columns may differ only by today's trades. `valued` is the market value over the price."""
    columns = [name for name in export.names["shares"] if name in line.header]
    columns = [name for name in columns if name not in VAGUE] or columns[:1]
    is_ptrade = line.column(["sid", "enable_amount", "last_sale_price"])
    if columns == ["amount"] and "amount" not in export.multipliers and not is_ptrade:
        raise line.row.refusal("'amount' could be shares or money. If it is shares, set nightly.columns.shares to it.")
    counts = {name: export.shares_in(line, name) for name in columns}
    if (shares := counts[columns[0]]) is None:
        raise line.row.refusal(f"its cell of '{columns[0]}' is empty. Give a symbol and its shares.")
    is_valued = valued is not None and is_worth(shares, 1.0, valued)
    is_current = is_valued or (sellable is not None and shares == sellable + (bought or 0))
    if columns[0] in SETTLED and (bought or sold) and not is_current and columns[0] not in export.multipliers:
        raise line.row.refusal(
            f"nothing shows whether '{columns[0]}' includes today's trades. Export the file after the clearing, or "
            "name the column as nightly.columns.shares."
        )
    for name, count in counts.items():
        by_trades = count is not None and (
            is_valued if bought is None and sold is None else count + (bought or 0) - (sold or 0) == shares
        )
        if count not in (None, shares) and not (name in SETTLED and by_trades):
            raise line.row.refusal(
                f"'{columns[0]}' is {shares:,.0f} and '{name}' is {count:,.0f}, for no known reason. Name the right "
                "one as nightly.columns.shares."
            )
    return shares


def _refuse_repeats(export: Export, lines: list[Line], positions: list[Position]) -> None:
    """One stock may be held under two shareholder's cards. Otherwise a second row may be a copy or a correction."""
    seen: dict[tuple[str, str], str] = {}
    for line, position in zip(lines, positions, strict=True):
        key = position.security.symbol.upper(), export.text(line, "holder")
        if position.shares and not position.security.is_other:
            if key in seen:
                raise line.row.refusal(f"{key[0]} is also in {seen[key]}. Give each stock one row.")
            seen[key] = position.place


def _cash(export: Export, lines: list[Line], currency: str, is_shared: bool) -> float | None:
    """From a row named CASH, a column, or the summary that brokers put beside the table."""
    rows = [line for line in export.cash_rows if currency_in(" ".join(line.row.filled)) in (None, currency)]
    in_rows = [(_cash_in(export, line), line.row) for line in rows]
    cells = {amount: line.row for line in lines if (amount := export.number(line, "cash")) is not None}
    in_column = [(amount, row) for amount, row in cells.items() if amount or len(cells) == 1]
    found = in_column if is_shared else in_rows or in_column or _labelled(export, "cash", currency)
    if len(found) > 1 or any(amount < 0 for amount, _ in found):
        amounts = [amount for amount, _ in found]
        raise found[-1][1].refusal(f"the cash is given as {amounts}. Leave one amount of 0 or more, or give --cash.")
    return found[0][0] if found else None


def _cash_in(export: Export, line: Line) -> float:
    row, names = line.row, export.names
    if line.header and any(row.cells[len(line.header) :]):
        raise row.refusal("it has more cells than the header. If a number holds a comma, write it as 1234.5.")
    if len(numbers := [cell for cell in row.filled if NUMBER.fullmatch(cell)]) == 1:
        return export.parsed(numbers[0], row) or 0.0
    fields = ["cash", "value", "shares", "sellable", "price"]
    amounts = {name: export.number_in(line, line.column(names[name])) for name in fields}
    if (amount := next((amounts[name] for name in fields[:3] if amounts[name] is not None), None)) is None:
        raise row.refusal("it gives no amount of cash. Write it as CASH,250000.")
    if amounts.pop("price") not in (None, 0, 1) or any(other and abs(other - amount) > 1 for other in amounts.values()):
        raise row.refusal("a row of cash has shares, a price or another value, as the stock CASH would. Remove it.")
    return amount


def _labelled(export: Export, figure: str, currency: str) -> list[tuple[float, Row]]:
    """Every amount in our currency under the first of the figure's labels that occurs."""
    ours = [each for each in export.labelled if currency_in(" ".join(each[2].filled)) in (None, currency)]
    for label in COLUMNS["summary"][figure]:
        for name, _, row in ours:
            if name.startswith(f"{label}(") and SCALED.search(name):
                raise row.refusal(f"'{name}' is not in plain money. Remove it, and give --cash.")
        amounts = {export.parsed(text, row): row for name, text, row in ours if name == label}
        if found := [(amount, row) for amount, row in amounts.items() if amount is not None]:
            return found
    return []


def _total(export: Export, currency: str) -> float | None:
    """The largest that is given, less any cash in it. Smaller ones are of parts."""
    totals = []
    with suppress(InputError):  # A figure such as 5.2万 is too rough to check anything.
        totals = [amount for amount, _ in _labelled(export, "value", currency)]
    cash = sum(export.number(line, "value") or 0.0 for line in export.cash_rows)
    whole = [line for line in export.totals if len(line.row.cells) >= len(line.header)]
    totals += [value - cash for line in whole if (value := export.number(line, "value")) is not None]
    return max(totals, default=None)


def _date(export: Export, lines: list[Line]) -> date | None:
    days = {day: line.row for line in lines if (day := date_of(export.text(line, "date"), line.row))}
    if len(days) > 1:
        raise days[min(days)].refusal(f"it is of {min(days)}, and others of {max(days)}. Give one day's holdings.")
    for row in [] if days else export.remarks:
        if not re.search(r"(?i)开户|opened", text := " ".join(row.filled)):
            found = [date_of(match[1] or match[0], row) for match in re.finditer(WRITTEN_DATE, text)]
            days |= {day: row for day in found if day}
    return max(days, default=None)
