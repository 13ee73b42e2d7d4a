"""tushare Pro. Its client turns an HTTP error into an empty table, and its server cuts long replies silently."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date, timedelta
from functools import partial

import polars as pl

from resgat.core.errors import InputError
from resgat.data.download import source
from resgat.data.download.source import SIZES, FetchError, Request, Source, Unreliable, by_day
from resgat.data.symbols import INDICES

BARS = "ts_code,trade_date,open,high,low,close,pre_close,vol,amount"
CAPS = "ts_code,trade_date,total_mv,circ_mv"
STATEMENT_KEYS = "ts_code,ann_date,f_ann_date,end_date,report_type,update_flag"
STATEMENTS = {"income": "total_revenue,n_income_attr_p", "balancesheet": "total_hldr_eqy_exc_min_int"}
RATE_LIMITED, RATE_SECONDS = re.compile("每分钟最多访问|频率超限"), 61
MAX_PAGES = 200


class Tushare(Source):
    name, universes, interval = "tushare", tuple(INDICES), 0.32
    lands_after = timedelta(hours=2, minutes=30)

    def __init__(self) -> None:
        super().__init__()
        self.token = os.environ.get("TUSHARE_TOKEN") or os.environ.get("TS_TOKEN") or ""
        if not self.token:
            raise InputError("tushare needs a token. Set the environment variable TUSHARE_TOKEN.")
        self.api = self.client().pro_api(self.token, timeout=source.DEADLINE_SECONDS)

    def index(self, symbol: str, first: date, last: date) -> Request:
        fields = "ts_code,trade_date,close"
        return Request("index", partial(self._table, "index_daily", fields, ts_code=symbol, **_span(first, last)))

    def members(self, universe: str, first: date, last: date) -> Iterator[Request]:
        yield Request("members", partial(self._lists, universe, first - timedelta(45), last))

    def industries(self, first: date, last: date) -> Iterator[Request]:
        yield Request("names", self._names)
        yield Request("industries", partial(self._industries, last))

    def listing(self) -> Iterator[Request]:
        for status in "LDP":  # Listed, delisted and paused.
            yield Request(f"listing-{status}", partial(self._listing, status))

    def statements(self, periods: Mapping[str, date], last: date) -> Iterator[Request]:
        """By the dates of announcement, which brings the restatements of earlier periods too."""
        for symbol, after in periods.items():
            for api, items in STATEMENTS.items():
                query = partial(self._table, api, f"{STATEMENT_KEYS},{items}", ts_code=symbol, **_span(after, last))
                yield Request(f"{api}-{symbol}-{after}", query)

    def bars(self, firsts: Mapping[str, date], sessions: Sequence[date]) -> Iterator[Request]:
        """One call serves a stock's history, or the whole market's day. The few latest days go the second way."""
        recent, days = by_day(firsts, sessions)
        for day in days:
            yield Request(f"day-{day}-{len(recent)}", partial(self._day, day, recent))
        for symbol in sorted({*firsts} - {*recent}):
            span = _span(firsts[symbol], sessions[-1])
            yield Request(f"{symbol}-{firsts[symbol]}", partial(self._with_caps, ts_code=symbol, **span))

    def _day(self, day: date, symbols: list[str]) -> pl.DataFrame:
        bars = self._with_caps(trade_date=f"{day:%Y%m%d}")
        if bars.is_empty():
            raise FetchError(f"tushare has no bars for {day}, a trading day.")
        return bars.filter(pl.col("ts_code").is_in(symbols))

    def _with_caps(self, **query: str) -> pl.DataFrame:
        bars, caps = self._table("daily", BARS, **query), self._table("daily_basic", CAPS, **query)
        if bars.height and caps.is_empty():
            raise FetchError(f"tushare has bars but no caps for {' '.join(query.values())}.")
        return bars.join(caps, on=["ts_code", "trade_date"], how="left")

    def _lists(self, universe: str, first: date, last: date) -> pl.DataFrame:
        code = "399300.SZ" if universe == "csi300" else INDICES[universe]
        # A year at a time, since the server refuses offsets above 100,000.
        years = (
            _span(max(first, date(year, 1, 1)), min(last, date(year, 12, 31)))
            for year in range(first.year, last.year + 1)
        )
        lists = pl.concat(
            self._table("index_weight", "con_code,trade_date,weight", index_code=code, **span) for span in years
        )
        if lists.is_empty() or (lists["trade_date"].unique_counts() < 0.98 * SIZES[universe]).any():
            raise FetchError(f"tushare's lists of the members of {universe} are incomplete. Try a later --start.")
        return lists

    def _listing(self, status: str) -> pl.DataFrame:
        stocks = self._table("stock_basic", "ts_code,delist_date", list_status=status)
        return stocks.select(symbol="ts_code", end="delist_date")

    def _names(self) -> pl.DataFrame:
        """Dated names, which tell when a stock was ST."""
        names = self._table("namechange", "ts_code,name,start_date").rename({"start_date": "trade_date"})
        return (
            names.drop_nulls()
            .unique(["ts_code", "trade_date"], keep="first")
            .with_columns(industry=pl.lit(None, pl.String))
        )

    def _industries(self, last: date) -> pl.DataFrame:
        """tushare knows only today's, so they count from today."""
        return self._table("stock_basic", "ts_code,industry").with_columns(trade_date=pl.lit(f"{last:%Y%m%d}"))

    def _table(self, api: str, fields: str, **query: str) -> pl.DataFrame:
        """The cut differs by table and year. Every one known is a multiple of 100, so such a page has a successor."""
        pages: list[pl.DataFrame] = []
        while not pages or (pages[-1].height and pages[-1].height % 100 == 0):
            offset = sum(page.height for page in pages)
            call = partial(self._page, api, fields, offset=offset, **query)
            pages.append(self.ask(call, " ".join([api, *query.values()])))
            if len(pages) > MAX_PAGES or (len(pages) > 1 and pages[-1].equals(pages[-2])):
                raise FetchError(f"tushare repeats its pages of {api}, so the rest cannot be had.")
        return pl.concat(pages).unique(maintain_order=True)

    def _page(self, api: str, fields: str, **query: object) -> pl.DataFrame:
        try:
            reply = self.api.query(api, fields=fields, **query)
        except Exception as error:  # A refusal is a bare Exception with the server's words, which may quote the token.
            words = str(error).replace(self.token, "***")
            if type(error) is Exception and not RATE_LIMITED.search(words):
                raise FetchError(f"tushare refuses {api}: {words} Check the token and its points.") from None
            raise Unreliable(words, RATE_SECONDS if RATE_LIMITED.search(words) else 0) from None
        if not set(fields.split(",")) <= set(reply.columns):
            raise Unreliable("an HTTP error")
        return pl.from_pandas(reply[fields.split(",")].astype("string")).cast(pl.String)


def _span(first: date, last: date) -> dict[str, str]:
    return {"start_date": f"{first:%Y%m%d}", "end_date": f"{last:%Y%m%d}"}
