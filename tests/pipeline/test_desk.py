"""Night after night against a broker that rejects what the exchange would."""

import json
from datetime import date
from decimal import Decimal
from itertools import cycle
from pathlib import Path

import polars as pl
import pytest

from resgat.pipeline import run_nightly
from resgat.pipeline.config.loading import _merge
from resgat.pipeline.nightly import issuing
from tests.build import save
from tests.data.exports import TERMINALS
from tests.pipeline.broker import Broker, Market, Order, Rejected, cents, work_orders
from tests.pipeline.small import SMALL

IMPACT, SLIPPAGE = 0.45, 0.0002
NOISE = {"small": 0.0, "large": 0.0003}
"""Of each fill's price. A small account's whole impact is about 1 bp, which no noise would leave measurable."""
DESK = {"nightly": {"broker": "myquant", "broker_account": "8880001", "max_missing": 0.3}}


@pytest.fixture(autouse=True)
def _no_pdf(monkeypatch):
    monkeypatch.setattr(issuing, "write_nightly_report", lambda folder, _: (folder / "report.pdf").touch())


def trade(config, bars, days, capitals):
    """Each account's broker and last status. Every night the account is the broker's, to the cent."""
    market, statuses = Market(bars, days[0]), {}
    market.actions.write_csv("data/actions.csv")
    brokers = {name: Broker(market, cash, IMPACT, SLIPPAGE, NOISE[name]) for name, cash in capitals.items()}
    for number, (day, terminal) in enumerate(zip(days, cycle(TERMINALS))):
        for name, broker in brokers.items():
            broker.open(day)
            if number:
                work_orders(broker, f"out/{days[number - 1]}/{name}")
            files = broker.export(terminal, ".") if number else {"cash": float(broker.cash)}
            if number % 7 == 6:  # From the fills alone, our own books must arrive at the broker's.
                files = {"fills": files["fills"]}
            night = run_nightly(_merge(config, DESK), "data", "out", date=day, account=name, **files)
            assert night.status == "ok", night.message
            assert not night.flags.keys() & {"unordered_fills", "locked_shares", "prices_differ", "unknown_holdings"}
            status = statuses[name] = json.loads((night.folder / "status.json").read_bytes())
            assert (cents(status["value"]), cents(status["cash"])) == (broker.value, broker.cash)
            assert status["cash_difference"] == (0 if number else None)
            assert dict(pl.read_csv(night.folder / "holdings.csv")["symbol", "held"].rows()) == +broker.shares
    for name, broker in brokers.items():
        nav = pl.read_parquet(f"out/{days[-1]}/{name}/account.parquet")["nav"][-1]
        assert nav == pytest.approx(float(broker.value) / capitals[name], rel=1e-9)
    return brokers, statuses


def test_a_week_on_a_simulated_market(market):
    save(market, Path("data"))
    days = market.bars["date"].unique().sort().tail(8).to_list()
    config = _merge(SMALL, {"top": {"count": 12}})
    brokers, _ = trade(config, market.bars, days, {"small": 3e5, "large": 3e8})
    assert all(brokers["large"].counts[kind] for kind in ("pieces", "waited", "caged", "partly", "filled")), brokers[
        "large"
    ].counts


def test_sixty_nights_on_real_bars_at_one_million_and_at_500_million(real_data):
    bars = pl.read_parquet(real_data / "data/csi500/bars.parquet").filter(pl.col("date") >= date(2020, 9, 1))
    days = bars["date"].unique().sort()
    days = days.filter(days >= date(2021, 5, 6))[:61].to_list()  # The season of dividends.
    members = pl.read_csv(real_data / "data/csi500/members.csv", try_parse_dates=True)
    members = members.filter(pl.col("end").fill_null(date.max) >= date(2020, 9, 1))
    bars = bars.filter(pl.col("date") <= days[-1], pl.col("symbol").is_in(members["symbol"].implode()))
    Path("data").mkdir()
    bars.write_parquet("data/bars.parquet")
    members.write_csv("data/members.csv")
    config = {"models": ["ridge"], "allocators": ["optimizer"], "factors": SMALL["factors"], "label": {"horizons": [5]}}
    config["split"] = {"test_start": days[0], "history_days": 40}
    brokers, statuses = trade(config, bars, days, {"small": 1e6, "large": 5e8})
    for name, broker in brokers.items():
        print(name, dict(broker.counts), statuses[name]["execution"])
        assert all(broker.counts[kind] for kind in ("waited", "caged", "partly", "dividend", "split"))
        assert statuses[name]["execution"]["impact"] == pytest.approx(IMPACT, rel=0.2)
    assert brokers["large"].counts["pieces"]


@pytest.mark.parametrize(
    ("reason", "buys", "shares", "move"),
    [
        ("size", True, 1_000_100, 0),
        ("lots", True, 150, 0),
        ("lots", False, 120, 0),
        ("limits", True, 100, 0.3),
        ("cage", True, 100, 0.03),
        ("cage", False, 100, -0.03),
        ("cash", True, 900_000, 0),
        ("T+1", False, 1100, 0),
        ("not held", False, 1600, 0),
    ],
)
def test_the_broker_does_reject(market, reason, buys, shares, move):
    broker, symbol = Broker(Market(market.bars, day := date(2017, 3, 10)), 1e5), "600000.SH"
    broker.shares[symbol] = 1050
    broker.open(day)
    broker.shares[symbol] += 500
    price = cents(broker.quote(symbol) * Decimal(1 + move))
    with pytest.raises(Rejected, match=reason.replace("+", r"\+")):
        broker.submit(Order(symbol, buys, shares, price, price))
