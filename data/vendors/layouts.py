"""What vendors call their columns, and in which units. A new vendor is a row of LAYOUTS and some NAMES."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

import polars as pl

from resgat.data.actions import ACTION_COLUMNS
from resgat.data.io.sheets import column_name
from resgat.data.io.tables import Schema
from resgat.data.schema import ANNOUNCED_NAMES, BAR_COLUMNS, MEMBER_COLUMNS

# Besides ours: columns from which ours are worked out, and those of companion tables.
COLUMNS: Schema = {
    **BAR_COLUMNS,
    **MEMBER_COLUMNS,
    **dict.fromkeys(["adj_close", "price_factor", "_change", "_pct_change", "_float_shares", "_turnover"], pl.Float64),
    **dict.fromkeys(["index_weight", "event_factor"], pl.Float64),
    "index": pl.String,
}
NAMES = {
    "date": "trade_date 日期 交易日期 时间 trddt time datetime day tradingdate updatedate dividoperatedate "
    "日期date timestamp",
    "symbol": "ts_code con_code code ticker 股票代码 证券代码 代码 成分券代码 stkcd order_book_id instrument wind代码 "
    "s_info_windcode wind_code constituent_code 成份券代码 成份券代码constituent_code 成分券代码constituent_code",
    "name": "名称 股票名称 证券名称 证券简称 股票简称 简称 code_name",
    "open": "开盘 开盘价 今开 opnprc",
    "high": "最高 最高价 hiprc",
    "low": "最低 最低价 loprc",
    "close": "收盘 收盘价 clsprc",
    "pre_close": "preclose prev_close previous_close 前收盘 前收盘价 昨收 precloseprice",
    "volume": "vol 成交量 dnshrtrd",
    "amount": "成交额 成交金额 money total_turnover dnvaltrd amt",
    "adj_factor": "复权因子",
    "adj_close": "adjclose adjusted_close adjprcwd close_adj close_hfq close_qfq 后复权价 前复权价 复权收盘价",
    "event_factor": "backadjustfactor",
    "_change": "涨跌额",
    "_pct_change": "涨跌幅 pct_chg pctchg dretwd",
    "total_cap": "总市值 total_mv dsmvtll",
    "float_cap": "流通市值 circ_mv dsmvosd",
    "_float_shares": "outstanding_share",
    "sector": "l1_name 一级行业 申万一级行业 申万一级行业名称 新版申万一级行业名称",
    "industry": "行业 所属行业 l2_name 二级行业 申万二级行业 申万二级行业名称 新版申万二级行业名称",
    "subindustry": "l3_name 三级行业 申万三级行业 申万三级行业名称 新版申万三级行业名称",
    "is_st": "isst",
    "start": "start_date in_date",
    "end": "end_date out_date",
    "index": "index_code 指数代码 指数代码_index_code 指数代码index_code",
    "index_weight": "权重 权重(%)weight",
}
ALIASES = {alias: name for name, aliases in NAMES.items() for alias in aliases.split()}
# Vendors' columns that say nothing new. Any other numeric column is kept as the user's own.
UNUSED = """
    振幅 换手率 adjustflag tradestatus paused avg high_limit low_limit limit_up limit_down num_trades per openint
    dretnd adjprcnd markettype capchgdt changeratio ahshrtrd_d ahvaltrd_d dividends stock_splits capital_gains
    foreadjustfactor adjustfactor industryclassification total_share float_share free_share
    settelementprice settlementprice openinterest suspendflag l1_code l2_code l3_code is_new 更新日期
""".split()  # noqa: SIM905
# A unit in a header, as in 成交额(百万), overrides the layout's.
UNITS = {"元": 1, "股": 1, "手": 100, "lots": 100, "千": 1e3, "万": 1e4, "百万": 1e6, "亿": 1e8}
UNITS |= {size + kind: UNITS[size] * UNITS[kind] for size in ("千", "万", "百万", "亿") for kind in "元股手"}
TDX_HEADER = ["日期", "开盘", "最高", "最低", "收盘", "成交量", "成交额"]


class Layout(NamedTuple):
    name: str
    marks: str
    """It is this layout if the header has all of these, or all of another set after a |."""
    names: Mapping[str, str] = {}
    """Where it departs from NAMES. An empty name drops the column."""
    units: Mapping[str, float] = {}
    chinese: bool = True
    """Whether a bare code is an A-share's."""
    adjusts: Literal["ratio", "cash", "volume too"] = "ratio"
    """How its prices are adjusted when they are. With `volume too`, amount / volume is no traded price either."""
    basis: str | None = None
    """`traded` or `adjusted`, where the vendor or the user says so."""


TUSHARE_UNITS = {"volume": 100, "amount": 1e3, "total_cap": 1e4, "float_cap": 1e4}
PLAIN = Layout("plain", "", chinese=False)
LAYOUTS = [
    Layout("tushare", "ts_code | con_code", {"weight": "index_weight", "change": ""}, TUSHARE_UNITS),
    Layout(
        "baostock", "code preclose | code adjustflag | code tradestatus | code turn | updatedate", {"turn": "_turnover"}
    ),
    Layout("baostock factors", "dividoperatedate"),
    Layout("xtquant", "suspendflag | settelementprice", units={"volume": 100}),
    Layout(
        "CSIndex",
        "constituent_code | 成份券代码constituent_code | 成分券代码constituent_code",
        {"weight": "index_weight"},
    ),
    Layout("Shenwan", "计入日期 行业代码", {"计入日期": "date", "行业代码": "subindustry"}),
    Layout("East Money", "成交量 振幅", units={"volume": 100}, adjusts="cash"),
    Layout("Sina", "outstanding_share", {"turnover": ""}),
    Layout("NetEase", "前收盘 | 成交金额"),
    Layout("TongDaXin", " ".join(TDX_HEADER), adjusts="cash"),
    Layout("Chinese headers", "前收盘价 股票名称"),
    Layout("Wind", "开盘价 | 收盘价"),
    Layout("CSMAR", "stkcd", {"trdsta": "is_st"}, {"total_cap": 1e3, "float_cap": 1e3}),
    Layout("JoinQuant", "money", {"factor": "price_factor"}, adjusts="volume too"),
    Layout("RiceQuant", "total_turnover | order_book_id", adjusts="volume too"),
    Layout("Stooq", "per openint", {"time": ""}, chinese=False, adjusts="volume too", basis="adjusted"),
    Layout("Yahoo", "adj_close | adjclose", chinese=False, adjusts="volume too", basis="adjusted"),
]
STATEMENTS, ACTIONS = Layout("statements", ""), Layout("corporate actions", "")
# Tables that only the place of the symbol tells apart.
UNNAMED = Layout("prices alone", "", chinese=False, adjusts="volume too")
KAGGLE = Layout("Kaggle", "", {"name": "symbol"}, chinese=False, adjusts="volume too", basis="adjusted")
PERIOD_NAMES = ["period", "end_date", "report_period", "statdate", "period_end", "report_date", "报告期", "报告日期"]
KNOWN = frozenset(
    [*COLUMNS, *ALIASES, *UNUSED, *PERIOD_NAMES, *ANNOUNCED_NAMES, *ACTION_COLUMNS, "weight", "计入日期", "行业代码"]
)
# In a column's or a file's name.
ADJUSTED = re.compile(r"(?<![a-z])(qfq|hfq)|(?<![不未除])复权|(?<!un)(?<!non)(?<!not)(?<!non_)(?<!not_)adj")


def split_unit(cell: str) -> tuple[str, float | None]:
    """`成交额(百万)` as a name and a multiplier. Brackets that hold no unit, such as (%), are dropped."""
    name = column_name(cell)
    match = re.fullmatch(r"(.+?)_?\((.*)\)", name)
    return (match[1], UNITS.get(match[2])) if match and match[1] in KNOWN else (name, None)


def layout_of(names: Sequence[str], mapped: Collection[str] = ()) -> Layout:
    """`mapped` are the columns of ours that the user has pointed out."""
    for layout in LAYOUTS:
        if any(set(marks.split()) <= set(names) for marks in layout.marks.split("|")):
            return layout
    ours = {ALIASES.get(name, name) for name in names} | set(mapped)
    if ours & {"symbol", "amount", "adj_factor", "pre_close"} or mapped or "close" not in ours:
        return PLAIN
    return KAGGLE if names[-1] == "name" else UNNAMED


def our_name(name: str, layout: Layout) -> str:
    return layout.names.get(name, "" if name in UNUSED and layout is not PLAIN else ALIASES.get(name, name))
