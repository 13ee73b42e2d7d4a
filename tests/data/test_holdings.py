import pytest

from resgat.data import InputError
from resgat.data.io.holdings import read_holdings


def read(tmp_path, text, encoding="utf-8", cash=None):
    (tmp_path / "mine.csv").write_bytes(text.encode(encoding))
    return read_holdings(tmp_path / "mine.csv", cash)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("symbol,shares\n000001,1200\nCASH,5000.5\n", "utf-8"),
        ("Symbol;Shares;Cash\r\n000001;1.200;5000,5\r\n", "utf-8-sig"),
        (
            'Mine\nTicker,Quantity,Value\n000001,"1,200","$12,000.00"\nCash,--,"$5,000.50"\nTotal,,17000\n',
            "cp1252",
        ),
        (
            "余额\t可用资金\n9000\t5000.5\n\n证券代码\t证券名称\t可用余额\t股票余额\n000001\t某\t0\t1200\n",
            "gbk",
        ),
        (
            "人民币: 余额:9000  可用:5000.5\n---\n证券代码  名称  证券数量\n000001  某某  1200\n",
            "gbk",
        ),
        ("Available cash: 5 000.50\nNon-cash: 777777\nsymbol,shares\n000001,1200\n", "utf-8"),
        ("代码,股数\n000001,1200股\n现金,5000.5\n", "utf-16"),
    ],
)
def test_a_file_as_people_and_brokers_save_it(tmp_path, text, encoding):
    holdings = read(tmp_path, text, encoding)
    assert holdings.positions.rows() == [("000001", 1200)] and holdings.cash == 5000.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("symbol,weight\nA,0.5\n", "columns symbol and shares"),
        ("symbol,shares\nA,\n", "give a symbol and its shares"),
        ("symbol,shares\nA,ten\n", "'ten' is not a number"),
        ("symbol,shares\nCASH,1\nCNY,2\n", "Leave one amount"),
        ("symbol,shares\nCASH,-1\n", "0 or more"),
        ("代码,数量(手)\n000001,12\n", "counts in lots"),
        ("date,symbol,shares\n2024-01-02,A,1\n2024-01-03,A,1\n", "not one day's holdings"),
        ("symbol,side,quantity\nA,Short,50\n", "shorts negative"),
        ("人民币 可用:50000\n港币 可用:300\n代码,股数\n000001,100\n", "Leave one amount"),
        ("可用资金:5.2万\n代码,股数\n000001,100\n", "is not a number"),
        ("symbol,shares,value\nCASH,100,7000\n", "the stock CASH"),
    ],
)
def test_a_doubtful_file_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_cash_is_never_assumed(tmp_path):
    assert read(tmp_path, "symbol,shares\nA,1\n").cash is None
    assert read(tmp_path, "symbol,shares\nCASH,1\n", cash=7.0).cash == 7
