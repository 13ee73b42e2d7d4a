"""The config section of the nightly job."""

from datetime import date
from typing import Literal

from pydantic import Field

from resgat.core.errors import InputError, suggest
from resgat.core.settings import Settings
from resgat.data.brokers.order_files import TEMPLATES, UNCONFIRMED, Template


class AccountSettings(Settings):
    leave_alone: list[str] = []
    """Symbols that a real account neither sells nor buys. They do not count towards its size."""
    columns: dict[str, str] = {}
    """For holdings in an unknown layout: its name for each of our columns, with any multiplier."""
    fill_columns: dict[str, str] = {}
    """Likewise for `--fills`, with its codes for `buy` and `sell`."""
    broker: Literal["none", "ib", "myquant", "ptrade", "qmt"] | Template = "none"
    """Or a template. A real account's orders are also written in this layout."""
    broker_confirmed: bool = False
    """That you have checked the side codes of `ptrade` or `qmt` in your own terminal."""
    broker_account: str = ""
    """The account's id at the broker, for layouts that carry it and for exports that hold several accounts."""

    @property
    def template(self) -> Template | None:
        if self.broker in UNCONFIRMED and not self.broker_confirmed:
            example = TEMPLATES[str(self.broker)]
            raise InputError(
                f"The layout '{self.broker}' is unconfirmed, and a wrong side code sells what it should buy. Check in "
                f"your terminal that {example.buy} buys and {example.sell} sells, and set nightly.broker_confirmed."
            )
        template = self.broker if isinstance(self.broker, Template) else TEMPLATES.get(self.broker)
        if template and template.uses("account") and not self.broker_account:
            raise InputError("The broker's layout carries the account's id. Set nightly.broker_account.")
        return template


class NightlySettings(AccountSettings):
    accounts: dict[str, AccountSettings] = {}
    """The settings above for each name that `--account` takes. Only `leave_alone` adds to the one above."""
    source: Literal["baostock", "tushare", "yfinance"] | None = None
    """Fetch from it first. Unset: something else keeps the data folder up to date."""
    universe: str | None = None
    """For `source`, if the data folder does not yet remember one."""
    price_band: float = Field(0.03, gt=0, le=0.3)
    """How far from the close an order's ceiling or floor lies. Purchases are cut so that cash suffices at those."""
    max_missing: float = Field(0.08, ge=0, le=1)
    """The day is partial if this share fewer members have a bar than on the last night with orders."""
    accept: list[date] = []
    """Days whose bars look partial, early or implausible, and are known to be right."""
    max_drifting: float = Field(0.1, ge=0, le=1)
    """Drift is flagged once this share of the factors has left the range that it had at training."""
    fail_on_flags: bool = False
    """Exit with 9 when orders were written but something is flagged."""
    keep_reports: int = Field(250, ge=1)
    """Nights whose PDF and chart data are kept. Scores, weights, orders and status are kept for ever."""

    def of_account(self, name: str | None) -> AccountSettings:
        if name is None or not self.accounts:
            return self
        if name not in self.accounts:
            raise InputError(f"nightly.accounts has no account '{name}'. {suggest(name, self.accounts)}")
        own = self.accounts[name]
        return own.changed(leave_alone=[*self.leave_alone, *own.leave_alone])
