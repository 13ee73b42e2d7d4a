"""Holdings and fills as people and terminals save them, and orders as terminals take them."""

import re
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter

from resgat.data import InputError
from resgat.data.brokers.fills import read_fills
from resgat.data.brokers.holdings import read_holdings
from resgat.data.brokers.order_files import TEMPLATES, Template, order_file
from tests.data import exports
from tests.data.exports import TERMINALS, Execution, Held, as_bytes

DAY = date(2021, 12, 3)
HELD = [Held("000012.SZ", 100_000, Decimal("9.5"), bought=60_000), Held("600885.SH", 12_345, Decimal(72), sold=500)]


def write(text, encoding="utf-8"):
    Path("mine.csv").write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
    return "mine.csv"


def positions(holdings):
    return {position.security.symbol: position.shares for position in holdings.positions if position.shares}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("symbol,shares\n000001,1200\nCASH,5000.5\n", "utf-8"),
        ("Symbol;Shares;Cash\r\n000001;1.200;5000,5\r\n", "utf-8-sig"),
        ('Mine\nTicker,Quantity,Value\n000001,"1,200","¥12,000.00"\nCash,--,"¥5,000.50"\nTotal,,17000\n', "cp1252"),
        ("余额\t可用资金\n9000\t5000.5\n\n证券代码\t证券名称\t可用余额\t股票余额\n000001\t某\t0\t1200\n", "gbk"),
        ("人民币: 余额:9000  可用:5000.5\n---\n证券代码  名称  证券数量\n000001  某 某 某  1200\n", "gbk"),
        ("港币 可用:300\n人民币 可用:5000.5\n代码,股数\n000001,1200\n数据来源\uff1a某券商", "gbk"),
        ("Available cash: 5 000.50\nNon-cash: 777777\nsymbol,shares\n000001,1200\n", "utf-8"),
        ("代码,股数,操作\n000001,1200,买 卖\n可用: 5000.5 市值: 1.2万\n", "gbk"),
        ("代码,股数\n000001,1200股\n现金,5000.5\n", "utf-16"),
        ("CASH,5000.5\nsymbol,shares,note\nsz000001,\uff11\uff12\uff10\uff10\n", "utf-8"),
        ("代码,股数,股东代码\n'000001,700,A1\n'000001,500,A2\n合计,1200\n可用资金,5000.5,总资产,17000\n", "utf-8"),
    ],
)
def test_a_file_as_people_and_brokers_save_it(text, encoding):
    holdings = read_holdings(write(text, encoding))
    assert {position.security.symbol for position in holdings.positions} == {"000001.SZ"}
    assert sum(position.shares for position in holdings.positions) == 1200 and holdings.cash == 5000.5


@pytest.mark.parametrize("name", TERMINALS)
def test_each_terminals_positions_and_fills(name):
    terminal = TERMINALS[name]
    holdings = read_holdings(write(as_bytes(terminal.holdings(HELD, Decimal("5000.5"), DAY), *terminal[2:4])))
    assert positions(holdings) == {"000012.SZ": 100_000, "600885.SH": 12_345}
    assert holdings.cash == (5000.5 if terminal.gives_cash else None)
    assert holdings.positions[0].unavailable == (0 if name == "interactive_brokers" else 60_000)
    fees = [Decimal(5), Decimal("1.5"), Decimal("0.1")]
    executions = [Execution(1, 1, "000012.SZ", True, 60_000, Decimal("9.41"), *fees)]
    executions.append(Execution(2, 2, "600885.SH", False, 500, Decimal("71.9"), *fees))
    fills = read_fills(write(as_bytes(terminal.fills(executions, DAY), *terminal[2:4])))
    assert [(fill.security.symbol, fill.shares, round(fill.value, 2)) for fill in fills] == [
        ("000012.SZ", 60_000, 564_600),
        ("600885.SH", -500, -35_950),
    ]
    assert {fill.date for fill in fills} <= {DAY, None} and {fill.fees for fill in fills} <= {6.6, None}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,weight\nA,0.5\n", "columns symbol and shares"),
        ("symbol,shares\n000501.SZ,\n000750.SZ,3000\n", "row 2: its cell of 'shares' is empty"),
        ("symbol,shares\n000501.SZ\n000750.SZ,3000\n", "row 2: it has fewer cells"),
        ("symbol,shares\n000750.SZ,3000\n000501.SZ 1200\n", "row 3"),
        ("symbol,shares\n000750.SZ,3000\n,1200\n", "row 3: it has no symbol"),
        ("symbol,shares\n浦发银行,1200\n", "row 2: '浦发银行' is not a symbol"),
        ("symbol,shares\n60000O,1200\n", "is not a symbol"),
        ("000501.SZ,1200\nsymbol,shares\n000750.SZ,3000\n", "row 1: .* above the header"),
        ("symbol,shares\nA,ten\n", "row 2: 'ten' is not a number"),
        ("symbol,shares\n600000,1,200\n", "more cells"),
        ("symbol,shares\n600000,1.23E+06\n", "lost its last digits"),
        ("symbol,shares\n600000,2.000\n", "decimals or thousands"),
        ("symbol,shares\n600000,100\nsh600000,200\n", "row 3: 600000.SH is also in mine.csv, row 2"),
        ("symbol,shares,shares\n600000,100,200\n", "there twice"),
        ("symbol,amount\n600000,100\n", "shares or money"),
        ('symbol,name,shares\n600000,"A,100\n600001,B",200\n', "row 2: a quoted cell runs on"),
        ("symbol,shares\nCASH,1\nCNY,2\n", "Leave one amount"),
        ("symbol,shares\nCASH,-1\n", "0 or more"),
        ("symbol,shares\nCASH,250,000\n", "more cells"),
        ("代码,数量(手)\n000001,12\n", "counts in lots"),
        ("date,symbol,shares\n2024-01-02,A,1\n2024-01-03,B,1\n", "one day's holdings"),
        ("symbol,side,quantity\nA,Short,50\n", "shorts negative"),
        ("可用资金:5.2万\n代码,股数\n000001,100\n", "is not a number"),
        ("可用资金(万元):5.2\n代码,股数\n000001,100\n", "not in plain money"),
        ("symbol,shares,value\nCASH,100,7000\n", "the stock CASH"),
        ("代码,参考持股,股份余额\n600000,0,9000\n", "'参考持股' is 0 and '股份余额' is 9,000, for no known reason"),
        ("代码,参考持股,股份余额,卖出成交数量\n600000,0,9000,5000\n", "for no known reason"),
        ("代码,当前拥股,持仓数量\n600000,100,200\n", "for no known reason"),
        ("代码,股份余额,卖出成交数量\n600000,9000,5000\n", "includes today's trades"),
        ("代码,股票余额,可用余额\n600000,100,200\n", "only 100 are held"),
        ("代码,股票余额,交易市场\n600000,100,火星\n", "market '火星' is unknown"),
        ("代码,股票余额,交易市场\n600000.SH,100,深圳\n", "not a code of the market"),
        ("资金账号,代码,股票余额\n1,600000,100\n2,600001,100\n", "the accounts 1, 2"),
        pytest.param("symbol,shares\n" + "a" * 10**5, "over the limit", id="a vast row"),
        ("<html><table><tr><td>代码", "web page"),
    ],
)
def test_a_doubtful_file_is_refused_by_its_row(text, message):
    with pytest.raises(InputError, match=message):
        read_holdings(write(text))


def test_cash_is_never_assumed():
    assert read_holdings(write("symbol,shares\nA,1\n")).cash is None
    assert read_holdings(write("symbol,shares\nHKD,1\n")).cash is None
    assert read_holdings(write("symbol,shares\nCASH,1\n"), 7.0).cash == 7


def test_what_is_held_now_counts_and_not_yesterdays_balance():
    held = [Held("600016.SH", 0, Decimal(13), sold=9000), Held("600028.SH", 4000, Decimal(16), bought=4000)]
    holdings = read_holdings(write(as_bytes(exports.before_clearing(held, 0, DAY), "\t", "gbk")))
    assert positions(holdings) == {"600028.SH": 4000} and holdings.positions[1].bought == 4000


@pytest.mark.parametrize(
    ("row", "symbol", "is_other", "is_doubtful"),
    [
        ("00998,沪港通", "00998.HK", True, False),
        ("998,深港通", "00998.HK", True, False),
        ("00998,", "00998.HK", True, False),
        ("02415,深圳", "02415.HK", True, False),
        ("0998.HK,", "00998.HK", True, False),
        ("998,深圳A股", "000998.SZ", False, False),
        ("998,", "000998.SZ", False, True),
        ("000001,上海A股", "000001.SH", False, False),
        ("000001,场外基金", "000001", True, False),
        ("200012,深圳B股", "200012", True, False),
        ("SZRQ88,深圳A股", "SZRQ88", True, False),
        ("833819,股转A", "833819.BJ", False, False),
    ],
)
def test_the_market_decides_what_a_code_means(row, symbol, is_other, is_doubtful):
    (position,) = read_holdings(write(f"证券代码,交易市场,股票余额\n{row},100\n")).positions
    assert position.security == (symbol, is_other, is_doubtful)


def test_a_name_cut_in_the_middle_of_a_character_spoils_only_the_name():
    content = "证券名称\t证券代码\t股票余额\n某指数甲乙丙".encode("gbk")[:-1] + b'\t="159999"\t1000\n'
    assert list(positions(read_holdings(write(content))).values()) == [1000]


def test_every_sheet_of_a_workbook_counts():
    def book(*sheets):
        with xlsxwriter.Workbook("mine.xlsx") as workbook:
            for rows in sheets:
                sheet = workbook.add_worksheet()
                for n, row in enumerate(rows, 2):
                    sheet.write_row(n, 1, row)
        return "mine.xlsx"

    first, second = [["symbol", "shares"], ["600037.SH", 1000]], [["股票余额", "证券代码"], [3000, "000750"]]
    holdings = read_holdings(book(first, [], second, [["可用资金", 50.5]]))
    assert positions(holdings) == {"600037.SH": 1000, "000750.SZ": 3000} and holdings.cash == 50.5
    with pytest.raises(InputError, match="sheet 'Sheet2', row 3: its sheet needs a header"):
        read_holdings(book(first, [["000750.SZ", 3000]]))
    with pytest.raises(InputError, match="is also in"):
        read_holdings(book(first, first))


def test_interactive_brokers_in_dollars():
    portfolio = (
        "Portfolio\nFinancial Instrument Description,Position,Currency,Market Price,Market Value,Security Type\n"
    )
    portfolio += (
        "BRK B,-3,USD,400,-1200,STK\nKO,2,USD,1,200,OPT\nT,5,CAD,20,100,STK\n\nCash Balances\nUSD,900.5\nEUR,3\n"
    )
    flex = "ClientAccountID,CurrencyPrimary,AssetClass,Symbol,Quantity,Side,ReportDate,LevelOfDetail\n"
    flex += (
        "U1,USD,STK,BRK B,-3,Short,20211203,SUMMARY\nU1,USD,STK,BRK B,-3,Short,20211203,LOT\nU2,USD,STK,KO,1,Long,,\n"
    )
    statement = as_bytes(exports.interactive_brokers([Held("BRK B", -3, Decimal(400))], 900.5, DAY, "USD"))
    found = [read_holdings(write(text), currency="USD", account="U1") for text in (portfolio, flex, statement)]
    for holdings in found:
        assert [(p.security.symbol, p.shares) for p in holdings.positions if not p.security.is_other] == [("BRK B", -3)]
    assert [(holdings.cash, holdings.dated) for holdings in found] == [(900.5, None), (None, DAY), (900.5, DAY)]


def test_a_statement_with_a_damaged_row_is_refused():
    content = as_bytes(exports.interactive_brokers(HELD, 0, DAY))
    with pytest.raises(InputError, match="row 9: it is no row of the section"):
        read_holdings(write(content.replace(b"Open Positions,Data", b"Open Position,Data", 1)))


def test_another_layout_takes_a_mapping():
    columns = {"symbol": "Papier", "shares": "Bestand (lots)*100", "sellable": "Frei"}
    (position,) = read_holdings(write("Papier,Bestand (lots),Frei,Qty\n600000,12,200,1\n"), columns=columns).positions
    assert (position.shares, position.unavailable) == (1200, 1000)
    with pytest.raises(InputError, match="no column 'Kurs'"):
        read_holdings("mine.csv", columns=columns | {"price": "Kurs"})
    with pytest.raises(InputError, match="Did you mean 'shares'"):
        read_holdings("mine.csv", columns={"share": "Qty"})
    file = write("code,K,qty,price\n600000,0,100,10\n600001,1,100,10\n")
    assert [fill.shares for fill in read_fills(file, columns={"side": "K", "buy": "0", "sell": "1"})] == [100, -100]
    with pytest.raises(InputError, match="does not tell a purchase from a sale"):
        read_fills(file, columns={"side": "K"})


def test_only_executions_count_as_fills():
    header = "证券代码,操作,成交数量,成交均价,成交金额,成交编号,成交类型\n"
    rows = "600000,买入,300,10.00,3001,1,部撤\n600000,买入,200,0,0,2,撤单\n600001,红股入账,50,0,0,3,\n"
    assert [(fill.shares, round(fill.value, 2)) for fill in read_fills(write(header + rows))] == [(300, 3001)]
    for wrong, message in [(rows * 2, "repeats an execution"), (rows.replace("3001", "300100"), "are not 300,100")]:
        with pytest.raises(InputError, match=message):
            read_fills(write(header + wrong))


def orders_of(*symbols):
    rows = [
        (symbol, "=浦发", side, 1e6, 10.3, "a", 0) for symbol, side in zip(symbols, ["sell", "buy", "buy"], strict=True)
    ]
    return pl.DataFrame(
        rows, ["symbol", "name", "side", "shares", "limit_price", "account", "after_sales"], orient="row"
    )


def test_order_files():
    def lines(template, *symbols):
        content = order_file(orders_of(*symbols), template, "77", "2021-12-06")
        return content.decode(template.encoding).split("\r\n")[:-1]

    shares = "600000.SH", "000001.SZ", "000001.SZ"
    assert lines(TEMPLATES["ib"], "BRK.B", "KO", "KO")[:3] == [
        "Action,Quantity,Symbol,SecType,Exchange,Currency,TimeInForce,OrderType,LmtPrice,BasketTag",
        "SELL,1000000,BRK B,STK,SMART,USD,DAY,LMT,10.30,resgat-20211206",
        "BUY,1000000,KO,STK,SMART,USD,DAY,LMT,10.30,resgat-20211206",
    ]
    header, *rows = lines(TEMPLATES["myquant"], *shares)
    assert header == "sid,account_id,symbol,volume,order_type,order_business(order_biz),price,comment"
    assert [re.sub(r"^\w+,", "", row) for row in rows[:2]] == [
        "77,SHSE.600000,1000000,1,2,10.30,resgat",
        "77,SZSE.000001,1000000,1,1,10.30,resgat",
    ]
    assert len({row.split(",")[0] for row in rows}) == 3
    assert lines(TEMPLATES["ptrade"], *shares)[1:3] == ["600000,浦发,1000000,1,1,,20", "000001,浦发,1000000,2,1,,10"]
    assert lines(TEMPLATES["qmt"], *shares)[:3] == [
        "代码,市场,数量,相对权重,方向",
        "600000,SH,1000000,1,1",
        "000001,SZ,1000000,1,0",
    ]
    own = Template(columns={"Id": "{exchange}{code}", "Do": "{side}"}, buy="B", sell="S", separator=";")
    assert lines(own, *shares)[:2] == ["Id;Do", "SH600000;S"]
    for name, symbols in {"ib": shares, "myquant": ["920001.BJ"] * 3}.items():
        with pytest.raises(InputError, match="no code for the exchange"):
            lines(TEMPLATES[name], *symbols)
    with pytest.raises(ValueError, match="not known"):
        Template(columns={"Id": "{code.__class__}"}, buy="B", sell="S")
