"""What a run is told about a real account."""

import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from resgat.core.errors import InputError
from resgat.data.brokers.fills import Fill, read_fills
from resgat.data.brokers.holdings import Holdings, read_holdings
from resgat.data.brokers.order_files import Template
from resgat.data.markets import Market
from resgat.pipeline.config.nightly import AccountSettings, NightlySettings
from resgat.pipeline.nightly.status import NOBODY, PAPER, UNNAMED


class Options(NamedTuple):
    """As `run_nightly` takes them."""

    holdings: str | Path | None
    cash: float | None
    fills: str | Path | None
    account: str | None
    accept: date | None


class Request(NamedTuple):
    name: str
    settings: AccountSettings
    template: Template | None
    holdings: Holdings
    fills: list[Fill] | None
    is_derived: bool
    """Whether the positions are to be worked out from the fills."""
    accept: date | None
    files: list[Path]


def read_request(options: Options, nightly: NightlySettings, market: Market) -> Request | None:
    """None if the run is for the paper account."""
    holdings, cash, fills, name, accept = options
    if holdings is None and cash is None and fills is None:
        if name is not None:
            raise InputError(f"The account '{name}' needs --holdings, or --cash if it holds nothing yet.")
        return None
    if name is not None and (not re.fullmatch(r"[^\W_][\w-]{0,39}", name) or name.lower() in (PAPER, UNNAMED, NOBODY)):
        raise InputError(f"'{name}' cannot name an account. Use letters, digits and -, as in fund-a.")
    settings = nightly.of_account(name)
    currency, number = market.currency, settings.broker_account
    return Request(
        name=(name or UNNAMED).lower(),  # On Windows, Fund and fund would be one folder.
        settings=settings,
        template=settings.template,
        holdings=read_holdings(holdings, cash, currency, settings.columns, number),
        fills=None if fills is None else read_fills(fills, currency, settings.fill_columns, number),
        is_derived=holdings is None and fills is not None,
        accept=accept,
        files=[Path(file).expanduser() for file in (holdings, fills) if file is not None],
    )
