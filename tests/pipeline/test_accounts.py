"""Real accounts: what stops their orders, what the orders are, and whose files are whose."""

import json
import os
import shutil
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import polars as pl
import pypdf
import pytest
import tomli_w

from resgat.allocation.catalogue import ALLOCATORS
from resgat.data import InputError
from resgat.pipeline import load_config
from resgat.pipeline.config.schema import with_allocator_sections
from resgat.pipeline.config.writing import as_toml
from resgat.pipeline.engine.scorer import Scorer
from resgat.pipeline.nightly import accounts, issuing
from tests.build import save
from tests.pipeline.small import SMALL
from tests.pipeline.smoothed import Smoothed
from tests.pipeline.test_cli import resgat
from tests.pipeline.test_nightly import FRIDAY, MONDAY, PRICES, TUESDAY, at, issued, night, record, rewrite


@pytest.fixture(autouse=True)
def _data_and_no_pdf(market, tmp_path, monkeypatch, request):
    save(market, tmp_path / "data")
    if "pdf" not in request.node.name:
        monkeypatch.setattr(
            issuing, "write_nightly_report", lambda folder, _: (folder / "report.pdf").write_text("ours")
        )


def mine(*rows, header="symbol,shares", name="mine.csv"):
    Path(name).write_text("\n".join([header, *(",".join(map(str, row)) for row in rows), ""]), encoding="utf-8")
    return name


def table(day, name="orders", account=""):
    return pl.read_csv(f"out/{day}/{account}/{name}.csv")


def status(day, account=""):
    return json.loads(Path(f"out/{day}/{account}/status.json").read_bytes())


def doubts(day):
    return {doubt["code"] for doubt in status(day)["doubts"]}


def bar(market, day, symbol):
    return market.bars.filter(date=day, symbol=symbol).row(0, named=True)


def worst(count):
    """Stocks that are not wanted, after a night on FRIDAY."""
    return issued("scores").filter(date=FRIDAY).sort("score")["symbol"][:count].to_list()


def saved_at(file, day, hour):
    """The hour is UTC's. Shanghai closes at 7."""
    os.utime(file, (datetime.combine(day, time(hour), UTC).timestamp(),) * 2)


def test_other_markets_unknown_and_named_holdings_are_left_alone(market):
    night(FRIDAY)
    scores = issued("scores").sort("score")["symbol"]
    twin, kept, best = next(symbol for symbol in scores if symbol.startswith("00")), scores[1], scores[-1]
    assert twin not in (kept, *issued("weights")["symbol"])
    rows = [
        (twin[1:6], 20_000, "沪港通", 90_000),
        ("510500", 1000, "上海A股", 8100),
        (kept, 500, "", ""),
        ("CASH", 1e5, "", ""),
    ]
    file = mine(*rows, header="证券代码,股票余额,交易市场,市值")
    result = night(FRIDAY, holdings=file, nightly={"leave_alone": [kept[:6], best]})
    assert not {twin, kept, best} & set(table(FRIDAY)["symbol"]) and status(FRIDAY)["bought"] > 90_000
    reasons = {f"{twin[1:6]}.HK": "other_market", "510500.SH": "no_data", kept: "left_alone"}
    assert status(FRIDAY)["blocked"] == reasons and f"{twin[1:6]}.HK" in result.flags["unknown_holdings"]
    whole = 1e5 + 98_100 + 500 * bar(market, FRIDAY, kept)["close"]
    assert (status(FRIDAY)["value"], status(FRIDAY)["whole_value"]) == (1e5, pytest.approx(whole))
    assert night(FRIDAY, holdings=file, nightly={"leave_alone": [f"{kept[:6]}.XX"]}).status == "unexplained"


def test_frozen_shares_are_sold_only_if_todays_purchases_explain_them():
    night(FRIDAY)
    pledged, bought = worst(2)
    rows = [(pledged, 5050, 1050, 0), (bought, 5000, 1000, 4000)]
    result = night(FRIDAY, holdings=mine(*rows, header="证券代码,股票余额,可用余额,今日买入"), cash=0.0)
    orders = table(FRIDAY)
    assert dict(orders.filter(side="sell")["symbol", "shares"].rows()) == {pledged: 1000, bought: 5000}
    assert status(FRIDAY)["blocked"][pledged] == "locked" and pledged in result.flags["locked_shares"]
    assert status(FRIDAY)["bought"] < status(FRIDAY)["sold"]


def test_what_does_not_follow_from_last_night_stops_the_orders_until_it_is_accepted(market):
    night(FRIDAY)
    sold, other = worst(2)
    night(FRIDAY, holdings=mine((sold, 2000), ("CASH", 1e5)))
    wanted, ordered = table(FRIDAY).filter(side="buy")["symbol", "shares"].row(0)
    price = {symbol: bar(market, MONDAY, symbol)["close"] for symbol in (sold, other, wanted)}
    for rows, expected in [
        ([(sold, 2000), (other, 100), ("CASH", 1e5 - 100 * price[other])], {"shares_unexplained"}),
        ([(sold, 2100), ("CASH", 1e5 - 100 * price[sold])], {"shares_unexplained"}),
        (
            [(sold, 2000), (wanted, ordered + 100), ("CASH", 1e5 - (ordered + 100) * price[wanted])],
            {"shares_unexplained"},
        ),
        ([("CASH", 1e5)], {"cash_unexplained"}),
        ([(sold, 2000)], {"cash_unexplained"}),
        ([(sold, 2000), ("CASH", 1.5e5)], {"cash_unexplained"}),
    ]:
        result = night(MONDAY, holdings=mine(*rows), accept=FRIDAY)
        assert (result.status, result.exit_code, doubts(MONDAY)) == ("unexplained", 11, expected)
        assert f"--accept {MONDAY}" in result.message and not Path(f"out/{MONDAY}/orders.csv").exists()
    assert "accepted" in night(MONDAY, holdings="mine.csv", accept=MONDAY).flags and table(MONDAY).height
    history, before = pl.read_parquet(f"out/{MONDAY}/account.parquet"), status(FRIDAY)["value"]
    assert history["flow"].to_list() == [0, 5e4]
    assert history["nav"][-1] == pytest.approx((1e5 + 2000 * price[sold]) / before)

    assert night(MONDAY, holdings=mine((sold, 500), ("CASH", 1e5 + 1500 * price[sold]))).status == "ok"
    assert "nothing_filled" in night(MONDAY, holdings=mine((sold, 2000), ("CASH", 1e5))).flags
    repo = [(sold, 2000, ""), ("204001", 900, 90_000), ("CASH", 1e4, "")]
    assert night(MONDAY, holdings=mine(*repo, header="symbol,shares,value")).status == "ok"
    assert pl.read_parquet(f"out/{MONDAY}/account.parquet")["nav"][-1] == pytest.approx(history["nav"][-1])


def test_fills_are_reconciled_with_the_orders_and_the_holdings(market):
    night(FRIDAY)
    sold, other = worst(2)
    night(FRIDAY, holdings=mine((sold, 2000), ("CASH", 0)))
    day, header = bar(market, MONDAY, sold), "成交日期,证券代码,操作,成交数量,成交均价,手续费"
    price, own = day["low"], bar(market, MONDAY, other)["close"]
    rows = [(FRIDAY, sold[:6], "买入", 2000, 1, 5), (MONDAY, sold[:6], "卖出", 1500, price, 5)]
    fills, cash = mine(*rows, header=header, name="fills.csv"), round(1500 * price - 5, 2)
    assert night(MONDAY, holdings=mine((sold, 500), ("CASH", cash)), fills=fills).status == "ok"
    row = table(MONDAY, "reconciled").filter(symbol=sold).row(0, named=True)
    shortfall = 1e4 * (1 - price / (day["amount"] / day["volume"]))
    assert (row["ordered"], row["filled"], row["shortfall_bp"]) == (2000, 1500, pytest.approx(shortfall, abs=0.01))
    assert (
        status(MONDAY)["execution"]["shortfall_bp"] == pytest.approx(shortfall)
        and status(MONDAY)["cash_difference"] == 0
    )

    night(MONDAY, holdings=mine((sold, 600), ("CASH", cash - 100 * day["close"])), fills=fills)
    assert doubts(MONDAY) == {"shares_against_fills"}
    for wrong, doubt in [(rows[:1], "fills_of_other_days"), ([(*rows[1][:4], price * 0.9, 5)], "fill_outside")]:
        night(MONDAY, fills=mine(*wrong, header=header, name="fills.csv"))
        assert doubts(MONDAY) == {doubt}
    result = night(MONDAY, fills=mine(*rows, (MONDAY, other, "买入", 100, own, 5), header=header, name="fills.csv"))
    assert "unordered_fills" in result.flags and table(MONDAY, "reconciled").filter(symbol=other)["ordered"].item() == 0
    assert status(MONDAY)["cash"] == pytest.approx(cash - 100 * own - 5)
    with pytest.raises(InputError, match="needs --holdings too"):
        night(MONDAY, fills=fills, account="new")


def test_a_file_is_checked_against_its_own_values_and_its_age(market, monkeypatch):
    night(FRIDAY)
    symbols, header = worst(4), "证券代码,股票余额,市价,市值"

    def rows(day, shares=1000):
        return [
            (symbol, shares, close, 1000 * close) for symbol in symbols for close in [bar(market, day, symbol)["close"]]
        ]

    short = next(symbol for symbol in issued("scores")["symbol"] if symbol.startswith("00"))[:6].lstrip("0")
    for file, doubt in [
        (mine(*rows(FRIDAY, 10), header=header, name="a"), "value_differs"),
        (
            mine(*((row[0], 10, row[3]) for row in rows(FRIDAY)), header="symbol,shares,value", name="b"),
            "price_far_off",
        ),
        (
            mine(*rows(FRIDAY)[:3], ("合计", "", "", sum(row[3] for row in rows(FRIDAY))), header=header, name="c"),
            "total_differs",
        ),
        (mine(*rows(date(2017, 3, 9)), header=header, name="d"), "prices_old"),
        (mine(*rows(FRIDAY), header=f"导出日期:2016-05-10\n{header}", name="e"), "holdings_dated"),
        (mine(("2016-05-10", symbols[0], 100), header="date,symbol,shares", name="f"), "holdings_dated"),
        (mine((short, 100), name="g"), "code_cut"),
    ]:
        assert night(FRIDAY, holdings=file, cash=1e4).exit_code == 11 and doubts(FRIDAY) == {doubt}
        assert not Path(f"out/{FRIDAY}/orders.csv").exists()
    at(monkeypatch, FRIDAY)
    saved_at(file := mine(*rows(FRIDAY), header=header), FRIDAY, 3)
    assert night(None, holdings=file, cash=1e4).exit_code == 11 and doubts(FRIDAY) == {"holdings_early"}
    saved_at(file, FRIDAY, 8)
    assert not night(None, holdings=file, cash=1e4).flags


def test_bars_that_were_saved_before_the_close_give_no_orders():
    saved_at("data/bars.parquet", FRIDAY, 3)
    result = night(FRIDAY, cash=1e6)
    assert result.status == "stale" and "11:00" in result.message and not list(Path("out").rglob("orders.csv"))
    assert night(FRIDAY, cash=1e6, nightly={"accept": [FRIDAY]}).status == "ok"


@pytest.mark.parametrize("allocator", ["optimizer", "smoothed", "buffer", "rl"])
def test_an_account_like_the_backtests_gets_its_targets_and_another_gets_its_own(monkeypatch, allocator):
    monkeypatch.setitem(ALLOCATORS, "smoothed", Smoothed)
    monkeypatch.setattr("resgat.pipeline.config.loading.Config", with_allocator_sections())
    changes = {"allocators": [allocator], "optimizer": {"max_active_weight": 0.1}, "trading": {"capital": 1e7}}
    changes["rl"] = {"min_t": -99, "history_days": 60, "window_days": 70}
    night(FRIDAY, **changes), night(MONDAY, **changes)
    (state,) = Path("out/state").glob("0*/strategy")
    fields, arrays = json.loads((state / "fields.json").read_bytes()), np.load(state / "arrays.npz")
    own = {
        name: arrays[value["array"]] for name, value in fields["state"]["engine"]["trader"]["own"]["account"].items()
    }
    held = [row for row in zip(fields["symbols"], own["shares"], strict=True) if row[1]]
    monkeypatch.delattr(Scorer, "advance")  # The accounts share the night's scores.
    targets, real = [], accounts.order_sheet
    monkeypatch.setattr(accounts, "order_sheet", lambda *given: targets.append(given[2].targets) or real(*given))
    night(MONDAY, holdings=mine(*held), cash=own["cash"][0] - own["cash"][1], account="twin", **changes)
    np.testing.assert_allclose(targets[0], own["targets"], atol=1e-12)
    night(MONDAY, cash=2e4, account="small", **changes)
    assert allocator == "smoothed" or np.abs(targets[1] - own["targets"]).sum() > 0.005
    assert set(table(MONDAY, account="small")["account"]) == {"small"} and set(table(MONDAY)["account"]) == {"paper"}


def test_an_account_keeps_its_own_targets_between_rebalances():
    weekly = {"trading": {"rebalance": "weekly"}}
    night(date(2017, 3, 8), cash=1e6, **weekly)
    assert status("2017-03-08")["rebalance"] and issued("weights").height
    targets = dict(table("2017-03-08")["symbol", "target_weight"].rows())
    night(FRIDAY, cash=1e6, **weekly)
    assert not status(FRIDAY)["rebalance"] and dict(table(FRIDAY)["symbol", "target_weight"].rows()) == targets
    night(TUESDAY, cash=1e6, **weekly)
    assert status(TUESDAY)["rebalance"] and status(MONDAY)["account"] == "none"


def test_large_orders_are_split_and_say_how_to_work_them(market):
    night(FRIDAY)
    (sold,), changes = worst(1), {"trading": {"volume_share": 0}}
    night(FRIDAY, out="out2", holdings=mine((sold, 3_000_050), ("CASH", 2e8)), **changes)
    orders = pl.read_csv(f"out2/{FRIDAY}/orders.csv")
    assert orders.filter(symbol=sold)["shares"].sum() == 3_000_050 and (orders["shares"] % 100 != 0).sum() == 1
    most = pl.col("symbol").str.head(2).replace_strict({"68": 100_000, "30": 300_000}, default=1_000_000)
    assert orders.select((pl.col("shares") <= most).all()).item() and orders["symbol"].n_unique() < orders.height / 2
    usual = market.bars.filter(pl.col("date") <= FRIDAY, symbol=sold).tail(20)["volume"].mean()
    assert orders.filter(symbol=sold)["volume_share"].sum() == pytest.approx(3_000_050 / usual, rel=1e-4)
    buys = orders.filter(side="buy")
    needed = ((buys["shares"] * buys["limit_price"] * 1.00032).cum_sum() - 2e8).clip(0)
    np.testing.assert_allclose(buys["after_sales"], needed, atol=0.05 * buys.height)
    assert needed[0] == 0 < needed[-1] and (buys["limit_price"] <= buys["cage_price"] * 1.02 + 1e-9).all()


def test_an_announced_ex_date_sets_the_prices_and_holds_back_the_bonus_shares(market):
    night(FRIDAY)
    (sold,), bought = worst(1), table(FRIDAY)["symbol"][0]
    night(FRIDAY, holdings=mine((sold, 1050), ("CASH", 1e6)))
    plain, close = table(FRIDAY).filter(symbol=bought)["shares"].item(), bar(market, FRIDAY, sold)["close"]
    rows = [(MONDAY, sold, "split", 2, ""), (MONDAY, sold, "dividend", "", 0.5), (MONDAY, bought, "split", 2, "")]
    mine(*rows, header="date,symbol,action,ratio,cash", name="data/actions.csv")
    assert "corrected" in night(FRIDAY, holdings="mine.csv").flags
    sale, price = table(FRIDAY).filter(symbol=sold).row(0, named=True), (close - 0.5) / 2
    assert sale["shares"] == 1000 and status(FRIDAY)["blocked"][sold] == "ex_rights"
    assert [sale["reference_price"], sale["limit_price"]] == pytest.approx([price, 0.97 * price], abs=0.016)
    assert sale["limit_down"] <= sale["limit_price"] < sale["limit_up"] < 0.7 * close
    assert table(FRIDAY).filter(symbol=bought)["shares"].item() == pytest.approx(2 * plain, rel=0.05)


def test_paper_orders_are_never_where_an_accounts_would_be():
    broker = {"nightly": {"broker": "myquant", "broker_account": "7"}}
    night(date(2017, 3, 9), **broker)
    assert not list(Path("out").rglob("basket*"))
    night(FRIDAY, cash=1e6, **broker)
    result = night(TUESDAY, **broker)
    assert (
        (result.status, result.exit_code, result.folder)
        == ("no_holdings", 10, None)
        == (night(TUESDAY).status, 10, None)
    )
    for day in (MONDAY, TUESDAY):
        assert [file.name for file in Path(f"out/{day}").glob("*.csv")] == ["paper_orders.csv"]
    assert night(TUESDAY, cash=1e6, **broker).status == "ok" and set(table(TUESDAY)["account"]) == {"holdings"}
    assert table(TUESDAY, "basket").height == table(TUESDAY).height and issued("scores").filter(date=TUESDAY).height


def test_each_account_has_its_own_settings():
    nightly = {
        "broker": "qmt",
        "accounts": {"a": {"broker": {"columns": {"x": "{side}{code}"}, "buy": "B", "sell": "S"}}},
    }
    assert night(FRIDAY, cash=1e6, account="a", nightly=nightly).folder == Path(f"out/{FRIDAY}/a")
    assert table(FRIDAY, "basket", "a")["x"].to_list() == [
        f"B{symbol[:6]}" for symbol in table(FRIDAY, account="a")["symbol"]
    ]
    for options, message in [
        ({"cash": 1.0, "account": "aa"}, "Did you mean 'a'"),
        ({"cash": 1.0}, "unconfirmed"),
        ({"cash": 1.0, "account": "../a"}, "cannot name an account"),
        ({"account": "a"}, "needs --holdings"),
    ]:
        with pytest.raises(InputError, match=message):
            night(FRIDAY, nightly=nightly, **options)
    Path("written.toml").write_text(as_toml(config := load_config({"nightly": nightly})), encoding="utf-8")
    assert load_config("written.toml").nightly == config.nightly


def test_a_corrected_close_gives_corrected_orders_beside_the_old_ones(market):
    night(date(2017, 3, 9)), night(FRIDAY, cash=1e6), night(FRIDAY, cash=1e6, account="other")
    old, symbol = Path(f"out/{FRIDAY}/orders.csv").read_bytes(), table(FRIDAY)["symbol"][0]
    close = bar(market, FRIDAY, symbol)["close"]

    def correct(factor):
        where = (pl.col("date") == FRIDAY) & (pl.col("symbol") == symbol)
        scaled = pl.when(where).then((pl.col(*PRICES, "amount") * factor).round(2)).otherwise(pl.col(*PRICES, "amount"))
        rewrite(market.bars.filter(pl.col("date") <= FRIDAY).with_columns(scaled))

    correct(0.98)
    assert "corrected" in night(FRIDAY, cash=1e6).flags and Path(f"out/{FRIDAY}/orders.1.csv").read_bytes() == old
    assert table(FRIDAY).filter(symbol=symbol)["reference_price"].item() == round(close * 0.98, 2)
    assert not Path(f"out/{FRIDAY}/other/orders.csv").exists() and status(FRIDAY, "other")["status"] == "no_holdings"
    night(date(2017, 3, 9), out="fresh"), night(FRIDAY, out="fresh", cash=1e6)
    assert table(FRIDAY).equals(pl.read_csv(f"fresh/{FRIDAY}/orders.csv"))
    assert issued("scores").equals(issued("scores", "fresh")) and issued("paper").equals(issued("paper", "fresh"))
    before = record()
    assert night(FRIDAY, cash=1e6).status == "ok" and record() == before

    correct(1.5)
    assert night(FRIDAY, cash=1e6).status == "implausible" and not list(Path(f"out/{FRIDAY}").rglob("orders.csv"))
    rewrite(market.bars)
    assert night(FRIDAY, cash=1e6).status == "ok" and Path(f"out/{FRIDAY}/orders.csv").read_bytes() == old
    assert night(MONDAY, cash=1e6).status == "ok"
    correct(0.98)
    before = record()
    assert "data_changed" in night(FRIDAY).flags and record() == before


def test_no_file_of_the_users_is_changed_or_deleted():
    for day in (FRIDAY, MONDAY):
        Path(f"out/{day}").mkdir(parents=True)
        for name in ("report.pdf", "orders.csv", "scores.parquet", "ic.parquet"):
            Path(f"out/{day}/{name}").write_text("mine")
    holdings, keep = mine(("CASH", 1e6), name=f"out/{FRIDAY}/holdings.csv"), {"nightly": {"keep_reports": 1}}
    theirs = record()
    with pytest.raises(InputError, match=r"orders\.csv is not the nightly job's"):
        night(FRIDAY, holdings=holdings)
    assert record().items() >= theirs.items()
    Path(f"out/{FRIDAY}/orders.csv").unlink(), theirs.pop(Path(f"{FRIDAY}/orders.csv"))
    assert night(FRIDAY, holdings=holdings).status == "ok" and Path(f"out/{FRIDAY}/report.resgat.pdf").exists()
    assert night(FRIDAY, holdings=holdings, cash=2e6).status == "ok"
    night(TUESDAY, cash=2e6, **keep)
    Path(f"out/{TUESDAY}/report.pdf").write_text("with my notes")
    ours = Path(f"out/{TUESDAY}/holdings.csv")
    theirs |= {file.relative_to("out"): file.read_bytes() for file in (ours, Path(f"out/{TUESDAY}/report.pdf"))}
    assert night(TUESDAY, holdings=ours, cash=2_000_001.0).status == "ok"
    night(date(2017, 3, 15), cash=2e6, **keep)
    assert record().items() >= theirs.items() and not list(Path("out").rglob("report.resgat.pdf"))


@pytest.mark.parametrize("locked", ["orders.csv", "holdings.csv", "report.pdf", "status.json"])
def test_a_file_that_is_open_in_excel_leaves_the_night_as_it_was(market, monkeypatch, locked):
    night(FRIDAY, cash=1e6)
    rewrite(market.bars.with_columns(pl.col("volume", "amount") * 1.1))
    monkeypatch.setattr(issuing, "write_nightly_report", lambda folder, _: (folder / "report.pdf").write_text("new"))
    before, state, replace = record(), sorted(Path("out/state").rglob("*.*")), os.replace

    def refusing(source, target):
        if Path(f"out/{FRIDAY}/{locked}") in (Path(source), Path(target)):
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", refusing)
        with pytest.raises((PermissionError, InputError)):
            night(FRIDAY, cash=2e6)
    assert record() == before and all(file.exists() for file in state)
    assert night(FRIDAY, cash=2e6).status == "ok" and status(FRIDAY)["cash"] == 2e6


def test_a_changed_code_carries_the_accounts_on(market):
    night(FRIDAY), night(MONDAY)
    old, new = table(MONDAY, "holdings")["symbol"][0], "605999.SH"
    shutil.copytree("out", "unchanged")
    night(TUESDAY, out="unchanged"), night(MONDAY, holdings=mine((old, 1000)), cash=0.0, account="a")
    rewrite(
        market.bars.with_columns(
            symbol=pl.when(pl.col("date") > MONDAY, symbol=old).then(pl.lit(new)).otherwise("symbol")
        )
    )
    mine((TUESDAY, old, "code_change", new), header="date,symbol,action,new_symbol", name="data/actions.csv")
    assert night(TUESDAY, holdings=mine((new, 1000)), cash=0.0, account="a").status == "ok"
    values = [
        pl.read_parquet(f"{out}/paper.parquet")["value"][-1] for out in (f"out/{TUESDAY}/a", f"unchanged/{TUESDAY}")
    ]
    assert values[0] == pytest.approx(values[1])


def test_a_us_account_with_a_short_and_a_split_in_adjusted_prices(market):
    tickers = {
        symbol: f"{chr(65 + n // 26)}{chr(65 + n % 26)}.B"
        for n, symbol in enumerate(market.bars["symbol"].unique().sort())
    }
    bars = market.bars.with_columns(pl.col("symbol").replace(tickers), is_adjusted=True).drop("adj_factor", "pre_close")
    rewrite(bars), Path("data/members.csv").unlink()
    changes = {"allocators": ["long_short"], "nightly": {"broker": "ib"}}
    assert night(FRIDAY, holdings=mine(("AA B", 10.5), ("ab-b", -30), ("USD", 1e5)), **changes).status == "ok"
    assert dict(table(FRIDAY, "holdings")["symbol", "held"].rows()) == {"AA.B": 10.5, "AB.B": -30}
    basket = pl.concat([table(FRIDAY, name).cast(pl.String) for name in ("basket", "basket_after_sales")])
    assert basket["Symbol"].to_list() == table(FRIDAY)["symbol"].str.replace(".", " ", literal=True).to_list()
    assert table(FRIDAY)["cage_price"].is_null().all() and set(basket["Action"]) == {"BUY", "SELL"}
    factor = pl.when(symbol="AB.B").then(4).otherwise(1)
    rewrite(bars.with_columns(pl.col(PRICES) / factor, pl.col("volume") * factor))
    assert night(MONDAY, holdings=mine(("AA.B", 10.5), ("AB.B", -120), ("USD", 1e5)), **changes).status == "ok"
    assert pl.read_parquet(f"out/{MONDAY}/account.parquet")["nav"][-1] == pytest.approx(1, abs=0.003)


def test_the_command_and_an_accounts_pdf(market):
    Path("mine.toml").write_text(tomli_w.dumps(SMALL))
    arguments = ["nightly", "mine.toml", "--data", "data", "--out", "out", "--account", "fund-a", "--date"]
    assert "fund-a" in resgat(*arguments, str(FRIDAY), "--cash", "1e6").stdout
    symbol = table(FRIDAY, account="fund-a")["symbol"][0]
    fills = mine(
        (symbol, "buy", 100, bar(market, MONDAY, symbol)["close"]), header="symbol,side,shares,price", name="f.csv"
    )
    holdings = mine((symbol, 100, ""), ("510300", 10, 4321), ("CASH", 2e6, ""), header="symbol,shares,value")
    arguments += [str(MONDAY), "--holdings", holdings, "--fills", fills]
    refused = resgat(*arguments)
    assert refused.exit_code == 11 and "The cash is 2,000,000.00" in refused.stderr
    for language, words in {
        "en": ["fund-a", "Shortfall", "the paper account"],
        "zh": ["本账户", "模拟账户", "冲击"],
    }.items():
        assert resgat(*arguments, "--accept", str(MONDAY), "--set", f"report.language={language}").exit_code == 0
        text = " ".join(page.extract_text() for page in pypdf.PdfReader(f"out/{MONDAY}/fund-a/report.pdf").pages)
        figures = [f"{status(MONDAY, 'fund-a')[key]:,.0f}" for key in ("value", "whole_value")]
        assert all(word in text for word in [*words, *figures, "510300", "2,000,000.00"])
