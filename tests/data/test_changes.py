"""An import says what it did, removes nothing unasked, and lets the user settle its doubts."""

import os
from datetime import date
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import InputError, import_files, read_bars, read_folder
from resgat.data.checks import check, findings
from resgat.data.panel_building import build_panel
from resgat.data.reading import files_of, symbols_in
from tests.build import save
from tests.data import vendor_files as vendors
from tests.data.test_evidence import BARE, ROW, assert_true_returns, reasons, scaled, where
from tests.data.vendor_files import PRICES, traded, true_bars, write
from tests.pipeline.test_cli import resgat

STOCKS = [true_bars(f"60000{n}.SH", seed=n) for n in range(6)]
TRUE, MARKET, DAYS = STOCKS[0], pl.concat(STOCKS), STOCKS[0]["date"]
MEMBERS = pl.DataFrame({"symbol": [f"6000{n:02}.SH" for n in range(20)], "start": "2021-03-01", "end": None})


def contents(folder="data"):
    return {file: file.is_file() and file.read_bytes() for file in Path(folder).rglob("*") if file.name != ".lock"}


def codes(folder="data"):
    return {note.code: note for note in check(folder)[2]}


@pytest.fixture
def in_months(monkeypatch):
    monkeypatch.setattr("resgat.data.store.ONE_FILE_ROWS", 200)
    monkeypatch.setattr("resgat.data.vendors.updating.LOT_ROWS", 150)


def test_every_problem_is_named_in_one_pass_and_the_rest_goes_in():
    files = [vendors.tushare(bars) for bars in STOCKS]
    files[1] = files[1].with_columns(where(ROW == 5, close=pl.lit("ten")))
    files[2] = files[2].with_columns(where(ROW == 6, high=pl.lit(1.0)))
    files[3] = vendors.tushare(STOCKS[3].with_columns(pre_close=pl.col("close").shift()))
    files[4] = files[4].drop("low")
    for n, table in enumerate(files):
        write(Path("in", f"60000{n}.csv"), table)
    write(Path("in", "read me.txt"), b"Thank you for your purchase.")
    result = resgat("import", "in", "--data", "data")
    said = [
        "'ten' is not a number",
        "outside low to high",
        "a split is unadjusted",
        "lacks the column 'low'",
        "read me",
    ]
    assert result.exit_code == 0 and [text for text in said if text not in result.stdout] == []
    table = pl.read_csv("data/set_aside.csv").filter(~pl.col("stored"))
    assert dict(table["reason"].value_counts().rows()) == {"file": 1, "cell": 1, "range": 1, "fall": 1, "follows": 41}
    notes = codes()
    assert notes["stretches_set_aside"].severity == notes["files_unread"].severity == "flatters"
    assert "44 rows (13.13%)" in notes["stretches_set_aside"]

    for n, bars in enumerate(STOCKS):
        write(Path("in", f"60000{n}.csv"), vendors.tushare(bars))
    import_files("in", "data")
    assert_frame_equal(read_bars("data"), read_bars("in"))
    assert not Path("data/set_aside.csv").exists() and not {"stretches_set_aside", "files_unread"} & {*codes()}


def test_the_table_can_be_corrected_and_imported():
    import_files(TRUE.with_columns(where(ROW == 9, low=-pl.col("low"))), "data")
    assert codes()["rows_set_aside"].severity == "notice"
    pl.read_csv("data/set_aside.csv").with_columns(pl.col("low").abs()).write_csv("corrected.csv")
    assert_frame_equal(import_files("corrected.csv", "data").contents.bars, read_bars(TRUE))


def test_rows_can_be_accepted_and_stay_so():
    table = pl.concat([TRUE[:24].with_columns(scaled(ROW > 14, 0.6)), STOCKS[1][:24]]).select(BARE)
    assert reasons(import_files(table, "data")) == ["fall", "follows"]
    with pytest.raises(InputError, match=r"no row of 600001\.SH"):
        import_files([], "data", accept="600001")
    assert "9 rows added" in resgat("import", "--data", "data", "--accept", f"sh.600000:{DAYS[15]}").stdout
    assert import_files(table, "data").counts["bars"] == (0, 0, 0)
    assert read_bars("data").equals(table.sort("date", "symbol")) and not Path("data/set_aside.csv").exists()


def test_a_wrong_amount_can_be_accepted():
    table = TRUE[:20].select(*BARE, "amount").with_columns(scaled(ROW == 9, 2, ["amount"]))
    assert reasons(import_files(table, "data")) == ["amount"]
    assert import_files([], "data", accept="600000.SH").contents.bars.equals(table)


def test_an_export_that_is_mostly_doubtful_is_refused_unless_part_of_it_is_wanted():
    with pytest.raises(InputError, match=r"of 6 stocks.*a split is unadjusted.*\n.*--partial"):
        import_files(MARKET.select(BARE), "data")
    assert import_files(MARKET.select(BARE), "data", partial=True).contents.bars.height == 6 * 25
    import_files(MARKET.select("date", "symbol", "adj_factor"), "data")
    assert read_bars("data").height == 6 * 67
    assert_true_returns(read_bars("data"), MARKET)


def test_a_dry_run_says_what_the_import_then_does():
    write(Path("a.csv"), vendors.tushare(TRUE).with_columns(change=0.1, remark=pl.lit("x")))
    assert "30 bars" in resgat("import", "a.csv", "--data", "data", "--dry-run", "--end", str(DAYS[29])).stdout
    assert not Path("data").exists()
    import_files(TRUE[:30].with_columns(where(ROW == 29, volume=pl.col("volume") + 1)), "data")
    before, command = contents(), ["import", "a.csv", "--data", "data", "--start", "2021/3/10"]
    planned = resgat(*command, "--dry-run").stdout.splitlines()
    assert contents() == before and planned[:-1] == resgat(*command).stdout.splitlines()[:-1]
    assert planned[0] == "a.csv: bars (tushare)." and "vol as volume" in planned[1]
    assert planned[2:4] == ["  Dropped: change, remark.", "bars: 37 rows added, 1 replaced, 0 removed."]


@pytest.mark.parametrize("prices", [{}, dict.fromkeys(PRICES, pl.col("pre_close"))])
def test_a_stored_bar_is_removed_only_if_that_is_asked_for(prices):
    import_files(MARKET, "data")
    again = MARKET.with_columns(where(ROW.is_between(5, 7), volume=pl.lit(0.0), **prices))
    imported = import_files(again, "data")
    assert imported.counts["bars"] == (0, 0, 0) and imported.doubts.height == 3
    assert import_files(again, "data", remove=True).counts["bars"].removed == 3


def test_the_last_bars_cannot_be_removed():
    import_files(TRUE[:3], "data")
    with pytest.raises(InputError, match="leave no bar"):
        import_files(TRUE[:3].with_columns(volume=0.0), "data", remove=True)


def test_figures_that_wait_for_their_bars_are_counted():
    assert "wait for their bars: 70 rows added" in str(import_files(TRUE.select("date", "symbol", "float_cap"), "data"))
    assert import_files(TRUE.drop("float_cap"), "data").contents.bars["float_cap"].equals(traded(TRUE)["float_cap"])


def test_new_rows_that_do_not_fit_give_way_to_the_stored_ones():
    import_files(MARKET.filter(pl.col("date").is_between(DAYS[10], DAYS[20])).select(BARE), "data")
    earlier = MARKET.filter(pl.col("date") < DAYS[10]).select(BARE).with_columns(scaled(ROW < 10, 2))
    imported = import_files(earlier, "data")
    assert imported.counts["bars"] == (50, 0, 0) and reasons(imported) == ["displaces"]
    assert import_files(earlier, "data", remove=True).counts["bars"] == (10, 0, 11)


def test_one_more_member_ends_no_other_unless_that_is_asked_for():
    import_files(MEMBERS, "data")
    news = pl.DataFrame(
        {"symbol": ["600348.SH", "600001.SH"], "start": ["2021-09-01", "2021-03-01"], "end": [None, "2021-08-31"]}
    )
    imported = import_files(news, "data")
    assert imported.counts["members"] == (1, 1, 0) and imported.contents.members["end"].null_count() == 20
    assert import_files(news[:1], "data", remove=True).contents.members["end"].null_count() == 1


@pytest.mark.parametrize("name", ["ST某某", "某某"])
def test_a_list_among_the_exports_is_not_the_universe(name):
    write(Path("in/daily.csv"), vendors.tushare(TRUE))
    write(Path("in/list.csv"), pl.DataFrame({"ts_code": ["600000.SH"], "trade_date": "20210301", "name": name}))
    imported = import_files("in", "data")
    assert imported.contents.members is None and "list.csv" in imported.notes[0]
    assert import_files("in", "data", as_universe="mine").contents.universes["mine"].height == 1


def test_a_table_whose_figures_would_be_misread_is_refused():
    with pytest.raises(InputError, match="has the column 'pledged'"):
        import_files(MEMBERS.with_columns(pledged=0.4), "data")
    with pytest.raises(InputError, match="lacks the column 'action'"):
        import_files(TRUE[:1].select("date", "symbol", ratio=2.0, new_symbol=pl.lit("600001.SH")), "data")


@pytest.mark.parametrize(
    ("text", "sectors"),
    [
        (
            "l1_name,ts_code,in_date,out_date\n银行,600000.SH,20090105,20210309\n券商,600000.SH,20210310,\n",
            ["银行", "券商"],
        ),
        (
            "股票代码,计入日期,行业代码,更新日期\n600000,2018-01-02,480101,2022-01-10\n600000,2021-03-10,490101,2022-01-10\n",
            ["48", "49"],
        ),
        (
            "updateDate,code,industry\n2021-01-04,sh.600000,J66货币金融服务\n2021-03-10,sh.600000,C39电子设备\n",
            ["J", "C3"],
        ),
    ],
)
def test_dated_industries_leave_the_members_alone(text, sectors):
    members = import_files([TRUE, MEMBERS], "data").contents.members
    imported = import_files(write(Path("a.csv"), text.encode()), "data")
    data = read_folder("data")
    assert data.bars["sector"].to_list() == [sectors[0]] * 7 + [sectors[1]] * 60 and data.members.equals(members)
    assert imported.counts["bars"] == (0, 67, 0)


@pytest.mark.parametrize(
    "header",
    [
        "日期Date,指数代码 Index Code,成份券代码Constituent Code,交易所Exchange,权重(%)weight",
        "Date,Index Code,Constituent Code,Exchange,Weight(%)",
    ],
)
def test_csindexs_weights(header):
    text = f"{header}\n20240531,000300,000002,Shenzhen,60\n20240531,000300,600000,Shanghai,40\n"
    extras = import_files(write(Path("000300closeweight.csv"), text.encode()), "data").contents.extras
    assert extras.rows() == [(date(2024, 5, 31), "000002.SZ", 0.6), (date(2024, 5, 31), "600000.SH", 0.4)]


def test_an_index_among_the_users_own_bars_outlives_an_import():
    write(Path("data/bars.csv"), pl.concat([TRUE[:9], true_bars("000905.SH", 9)]))
    import_files(TRUE[9:12], "data")
    assert read_folder("data").benchmark.height == 9


def test_users_text_stays_text():
    labels = pl.DataFrame({"date": "2021-03-01", "symbol": ["600000.SH", "=1+1"], "industry": ["=CMD(1)", '@a,"b"']})
    for _ in range(2):
        import_files([TRUE, labels, MEMBERS[:1].with_columns(symbol=pl.lit("-2+3"))], "data")
    assert "'=CMD(1)" in Path("data/industries.csv").read_text() and "'-2+3" in Path("data/members.csv").read_text()
    data = read_folder("data")
    assert data.industries["industry"].equals(labels["industry"]) and data.members["symbol"].item() == "-2+3"


@pytest.mark.parametrize("locked", ["members.csv", "bars.parquet", "2021-05.parquet", "data.json", "benchmark.xlsx"])
def test_a_file_that_is_open_elsewhere_leaves_the_folder_as_it_was(in_months, monkeypatch, locked):
    cut = DAYS[58 if locked.startswith("2021") else 20]
    import_files([MARKET.filter(pl.col("date") < cut), MEMBERS], "data")
    write(Path("data/benchmark.xlsx"), TRUE[:9].select("date", "close"))
    before, rename = contents(), os.replace

    def as_on_windows(source, target):
        if any(Path(path).name == locked and ".partial" not in str(path) for path in (source, target)):
            raise PermissionError(13, "Access is denied")
        rename(source, target)

    update = [MARKET.filter(pl.col("date") >= cut), MEMBERS.with_columns(end=pl.lit("2021-12-31"))]
    update += [write(Path("universes/mine.csv"), MEMBERS), write(Path("benchmark.csv"), TRUE.select("date", "close"))]
    with monkeypatch.context() as patch, pytest.raises(InputError, match=f"{locked} cannot be replaced"):
        patch.setattr(os, "replace", as_on_windows)
        import_files(update, "data")
    assert contents() == before
    assert import_files(update, "data").contents.bars.height == read_bars("data").height == 6 * 67


@pytest.mark.parametrize("columns", [["pre_close"], ["adj_factor"]])
def test_a_large_folder_is_kept_in_months_and_a_new_day_rewrites_only_the_last(in_months, columns):
    halted = (pl.col("symbol") == "600001.SH") & pl.col("date").is_between(DAYS[12], DAYS[-2])
    market = traded(MARKET).filter(~halted).select(*BARE, *columns)
    import_files(market.filter(pl.col("date") < DAYS[-1]), "data")
    march = Path("data/bars.parquet/2021-03.parquet")
    written, imported = march.stat().st_ino, import_files(market.filter(date=DAYS[-1]), "data")
    assert march.stat().st_ino == written and march in files_of(Path("data")) and len(symbols_in(Path("data"))) == 6
    for bars in (imported.contents.bars, read_bars("data"), pl.read_parquet("data/bars.parquet")):
        assert_frame_equal(bars, read_bars(market), rel_tol=1e-12)
        assert bars[BARE].equals(market[BARE].sort("date", "symbol"))
    assert f"{market.height} bars of 6 stocks" in imported.summary

    import_files(TRUE[-1:].select("date", "symbol", "float_cap", "adj_factor"), "data")
    assert_frame_equal(read_bars("data").drop("float_cap"), read_bars(market), rel_tol=1e-12)
    assert_frame_equal(import_files("data", "copy").contents.bars, read_bars("data"), rel_tol=1e-12)


def test_check_finds_the_same_some_stocks_at_a_time(market, monkeypatch):
    monkeypatch.setattr("resgat.data.checks.PART_CELLS", 1000)
    save(market, Path("data"))
    market.bars.with_columns(scaled(ROW % 997 == 0, 1.3)).write_parquet("data/bars.parquet")
    data = read_folder("data")
    assert sorted(check("data")[2]) == sorted(findings(data, build_panel(data))) and "implausible_returns" in codes()


def test_check_refuses_a_panel_that_cannot_fit(market, monkeypatch):
    monkeypatch.setattr("resgat.pipeline.sizing.memory_bytes", lambda: 7e8)
    assert "stocks need about 0.7 GB of memory" in resgat("check", "--data", save(market, Path("data"))).stderr
