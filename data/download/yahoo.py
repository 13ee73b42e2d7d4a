"""Yahoo through yfinance, for US stocks. Its prices are restated at each split, so the splits are undone here."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import partial

import polars as pl

from resgat.data.download import source
from resgat.data.download.source import Request, Source, Unreliable
from resgat.data.schema import PRICES
from resgat.data.vendors.prices import in_cents, without_jitter

RATE_SECONDS = 60


class Yahoo(Source):
    name, market, interval, default_index = "yfinance", "us", 0.5, "^GSPC"
    lands_after = timedelta(hours=1)

    def __init__(self) -> None:
        super().__init__()
        self.api = self.client()
        self.hid_errors, self.api.config.debug.hide_exceptions = self.api.config.debug.hide_exceptions, False

    def close(self) -> None:
        self.api.config.debug.hide_exceptions = self.hid_errors

    def index(self, symbol: str, first: date, last: date) -> Request:
        return Request("index", partial(self._history, symbol, first, last))

    def bars(self, firsts: Mapping[str, date], sessions: Sequence[date]) -> Iterator[Request]:
        for symbol, first in firsts.items():
            yield Request(f"{symbol}-{first}", partial(self._history, symbol, first, sessions[-1]))

    def _history(self, symbol: str, first: date, last: date) -> pl.DataFrame:
        """Asked for up to now, since a split after `last` has restated the prices too. Today's live bar is cut off."""
        rows = self.ask(partial(self._download, symbol, first), symbol)
        if rows.is_empty():
            return rows
        later_splits = pl.col("Stock Splits").replace(0, 1).shift(-1, fill_value=1).cum_prod(reverse=True)
        bars = rows.select(
            date=pl.col("Date").dt.date(),
            symbol=pl.lit(symbol),
            **{name: in_cents(pl.col(name.title()) * later_splits) for name in PRICES},
            volume=pl.col("Volume") / later_splits,
            adj_factor=pl.col("Adj Close") / pl.col("Close") / later_splits,
        )
        return (
            bars.filter(pl.col("date") <= last)
            .drop_nulls()
            .with_columns(adj_factor=without_jitter(pl.col("adj_factor")))
        )

    def _download(self, symbol: str, first: date) -> pl.DataFrame:
        errors = self.api.exceptions
        try:
            ticker = self.api.Ticker(symbol.replace(".", "-"))
            rows = ticker.history(start=str(first), auto_adjust=False, timeout=source.DEADLINE_SECONDS)
        except errors.YFTickerMissingError as error:
            if "status_code" in str(error):
                raise Unreliable(str(error)) from None
            return pl.DataFrame()
        except errors.YFRateLimitError as error:
            raise Unreliable(str(error), RATE_SECONDS) from None
        except Exception as error:  # Whatever its transport or its parser raises.
            raise Unreliable(f"{type(error).__name__}: {error}") from None
        return pl.from_pandas(rows.tz_localize(None).reset_index()) if len(rows) else pl.DataFrame()
