"""The vendors' servers, at the transport of their real clients. Nothing leaves this machine."""

import json
import socketserver
import threading
import time
import zlib
from contextlib import contextmanager
from datetime import UTC, date, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer

import polars as pl

from tests.data import vendor_files as vendors

END = b"<![CDATA[]]>\n"
STATEMENTS = pl.DataFrame(
    [(date(2020, 9, 30), date(2020, 10, 28), 30.0), (date(2020, 12, 31), date(2021, 4, 20), 44.0)],
    ["period", "announced", "profit"],
    orient="row",
)


@contextmanager
def serving(server):
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


def _between(bars, first, last):
    return bars.filter(
        pl.col("date").dt.strftime("%Y%m%d").is_between(*(pl.lit(d.replace("-", "")) for d in (first, last)))
    )


class Baostock(socketserver.ThreadingTCPServer):
    """`fault(method, page, arguments)` may answer hang, close or an error code."""

    daemon_threads = True

    def __init__(self, bars, lists):
        super().__init__(("127.0.0.1", 0), _BaostockHandler)
        self.bars, self.lists, self.calls, self.fault = bars, lists, [], lambda *_: None

    def table(self, method, arguments):
        """The rows, and the place of their field names among the arguments that the reply repeats."""
        if method == "query_history_k_data_plus":
            code, fields, first, last = arguments[:4]
            rows = vendors.baostock(_between(self.bars, first, last)).filter(code=code)
            return rows.select(fields.split(",")), [code, fields, *arguments[2:]]
        if method == "query_daily_history_k_AStock":
            rows = vendors.baostock(_between(self.bars, *arguments * 2))
            return rows, [",".join(rows.columns)]
        if method == "query_profit_data":
            code, year, quarter = arguments
            due = STATEMENTS.filter(
                pl.col("period").dt.year() == int(year), pl.col("period").dt.quarter() == int(quarter)
            )
            rows = due.filter(pl.col("announced") <= self.bars["date"].max()).select(
                code=pl.lit(code),
                pubDate="announced",
                statDate="period",
                roeAvg=pl.col("profit") / 1000,
                netProfit="profit",
            )
        elif method == "query_stock_basic":
            codes = vendors.baostock(self.bars)["code"].unique().sort()
            kind = codes.str.starts_with("sh.000").cast(int) + 1
            rows = pl.DataFrame({"code": codes, "outDate": "", "type": kind})
        elif method == "query_stock_industry":
            codes = vendors.baostock(self.bars)["code"].unique().sort()
            rows = pl.DataFrame({"updateDate": arguments[1], "code": codes, "industry": "银行"})
        else:
            lists = self.other if method == "query_hs300_stocks" else self.lists
            since = max(day for day in lists if str(day) <= arguments[0])
            rows = pl.DataFrame({"updateDate": str(since), "code": [f"sh.{s[:6]}" for s in lists[since]]})
        return rows, [*arguments, ",".join(rows.columns)]


class _BaostockHandler(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            method, user, *rest = line.decode()[21:].split("\1")[:-1]
            is_paged = method not in ("logout", "query_daily_history_k_AStock")
            page, size, *arguments = rest if is_paged else ["1", "20000", *rest]
            self.server.calls.append((method, *arguments))
            fault = self.server.fault(method, page, arguments)
            if fault in ("hang", "close"):
                time.sleep(0.5 * (fault == "hang"))
                return
            body = [fault or "0", "words", method, user]
            if method not in ("login", "logout") and not fault:
                rows, echo = self.server.table(method, arguments)
                records = rows.cast(pl.String).fill_null("").slice((int(page) - 1) * int(size), int(size)).rows()
                body += [*([page, size] if is_paged else []), json.dumps({"record": records}), *echo]
            text, packed = "\1".join([*body, ""]).encode(), "history" in method
            text = zlib.compress(text) if packed else text
            self.wfile.write(f"00.9.40\1{96 if packed else 1:02}\1{len(text):010}".encode() + text + END)


class Tushare(HTTPServer):
    """`fault(api)` may answer an HTTP status or a refusal's words."""

    def __init__(self, bars, lists):
        super().__init__(("127.0.0.1", 0), _TushareHandler)
        self.bars, self.lists, self.calls, self.fault = bars, lists, [], lambda _: None

    def table(self, api, query):
        if api == "index_weight":
            lists = self.other if query["index_code"] == "399300.SZ" else self.lists
            rows = [(s, f"{day:%Y%m%d}", 100 / len(symbols)) for day, symbols in lists.items() for s in symbols]
            rows = pl.DataFrame(rows, ["con_code", "trade_date", "weight"], orient="row")
            return rows.filter(pl.col("trade_date").str.starts_with(query["end_date"][:4]))
        if api in ("income", "balancesheet"):
            announced, period = (pl.col(name).dt.strftime("%Y%m%d") for name in ("announced", "period"))
            rows = STATEMENTS.filter(announced.is_between(pl.lit(query["start_date"]), pl.lit(query["end_date"])))
            keys = {
                "ts_code": pl.lit(query["ts_code"]),
                "ann_date": announced,
                "f_ann_date": announced,
                "end_date": period,
            }
            items = {
                "total_revenue": pl.col("profit") * 9,
                "n_income_attr_p": "profit",
                "total_hldr_eqy_exc_min_int": 1000,
            }
            return rows.select(**keys, report_type=pl.lit("1"), update_flag=pl.lit("0"), **items)
        if "list_status" in query:
            symbols = self.bars["symbol"].unique().sort().slice(1) if query["list_status"] == "L" else []
            return pl.DataFrame({"ts_code": symbols}, {"ts_code": pl.String}).with_columns(delist_date=None)
        if api in ("stock_basic", "namechange"):
            symbols = self.bars["symbol"].unique()
            return pl.DataFrame({"ts_code": symbols, "industry": "银行", "name": "*ST某某", "start_date": "20210315"})
        day = query.get("trade_date")
        bars = vendors.traded(_between(self.bars, query.get("start_date", day), query.get("end_date", day)))
        bars = bars.filter(symbol=query["ts_code"]) if "ts_code" in query else bars
        caps = bars["float_cap"].reverse() / 1e4
        return vendors.tushare(bars).with_columns(total_mv=caps, circ_mv=caps)


class _TushareHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api, query, fields = asked["api_name"], asked["params"], asked["fields"].split(",")
        self.server.calls.append((api, query))
        fault = self.server.fault(api)
        rows = self.server.table(api, query).select(fields).slice(query.get("offset", 0), 6000).rows()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.end_headers()
        reply = {"code": 40203 if fault else 0, "msg": fault, "data": {"fields": fields, "items": rows}}
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Yahoo:
    """Stands in for `Session.request`. Prices are restated for the split once `bars` holds it."""

    def __init__(self, bars):
        self.bars, self.status = bars, lambda ticker: 200

    def request(self, method, url, params=None, **_):
        from curl_cffi.requests import Response

        response, ticker = Response(), url.rpartition("/")[2]
        response.url, response.content = url, b"crumb"
        if "/chart/" in url:
            response.status_code = self.status(ticker)
            response.content = json.dumps(self._chart(ticker, params)).encode()
        return response

    def _chart(self, ticker, params):
        bars = self.bars.filter(symbol=ticker)
        if bars.is_empty():
            return {"chart": {"result": None, "error": {"code": "Not Found", "description": "No data found"}}}
        stamps = [int(datetime(d.year, d.month, d.day, 14, 30, tzinfo=UTC).timestamp()) for d in bars["date"]]
        rows, events = vendors.yahoo(bars).with_columns(stamp=pl.Series(stamps)), {}
        if bars.height > vendors.SPLIT_DAY:
            split = {"date": stamps[vendors.SPLIT_DAY], "numerator": 3, "denominator": 2, "splitRatio": "3:2"}
            events = {"splits": {str(split["date"]): split}}
        else:
            rows = rows.with_columns(pl.col("Open", "High", "Low", "Close") * 1.5, pl.col("Volume") / 1.5)
        rows = rows.filter(pl.col("stamp") >= params.get("period1", 0))
        period = {"timezone": "EST", "start": stamps[-1], "end": stamps[-1] + 23400, "gmtoffset": -18000}
        meta = {"currency": "USD", "symbol": ticker, "instrumentType": "EQUITY", "validRanges": ["1d"], "priceHint": 2}
        meta |= {
            "exchangeTimezoneName": "America/New_York",
            "currentTradingPeriod": dict.fromkeys(["pre", "regular", "post"], period),
        }
        quote = {name.lower(): rows[name].to_list() for name in ("Open", "High", "Low", "Close", "Volume")}
        indicators = {"quote": [quote], "adjclose": [{"adjclose": rows["Adj Close"].to_list()}]}
        result = {"meta": meta, "timestamp": rows["stamp"].to_list(), "events": events, "indicators": indicators}
        return {"chart": {"result": [result], "error": None}}
