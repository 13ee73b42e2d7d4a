import json
import re
from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pypdf
import pytest

from resgat.data import MarketData
from resgat.reports.backtest.pairs import model_gap
from resgat.reports.backtest.reinforcement import verdict
from resgat.reports.stored import StoredRun
from tests.build import save
from tests.pipeline.small import FORMULAS, small_run
from tests.reports.reading import first_page, pages_of, squeezed

NAMES = ["*ST康美", '#read("x")', "$a$"]


def test_every_page_on_a_simulated_market_says_so_and_the_figures_are_the_metrics(full):
    pages = pages_of(full.folder / "report.pdf")
    assert len(pages) >= 10 and all("SIMULATED MARKET" in page for page in pages)
    assert all(page.endswith(f"{n} / {len(pages)}") for n, page in enumerate(pages, 1))
    text, portfolios = " ".join(pages), full.metrics["portfolios"]
    for model, signal in full.metrics["models"].items():
        assert f"{model} " + "{ic:z.3f} {rank_ic:z.3f} {rank_icir:z.2f} {rank_ic_t:z.1f}".format(**signal) in text
        assert (
            f"{model} " + " ".join(f"{portfolios[f'{model}/D{n}']['annual_excess']:z.1%}" for n in range(1, 11)) in text
        )
        for allocator in full.config.allocators:
            row = " {final_nav:.3f} {annual_return:z.1%} {sharpe:z.2f} {max_drawdown:.1%} {annual_excess:z.1%}"
            assert model + row.format(**portfolios[f"{model}/{allocator}"]) in text
    headline = portfolios["resgat/optimizer"]
    for table in ("bridge", "attribution"):
        assert " ".join(f"{value:z.2%}" for value in headline[table].values()) in text
    for key, spec in {
        "annual_excess": "z.1%",
        "information_ratio": "z.2f",
        "excess_drawdown": ".1%",
        "turnover": ".1%",
    }.items():
        low, high = headline["intervals"][key]
        assert f"{headline[key]:{spec}} 95%: {low:{spec}} to {high:{spec}}" in pages[0]
    assert f"{headline['monthly_win_rate']:.0%}" in pages[0] and "Simulated index" in pages[0]
    assert "never picked on results" in pages[0] and "Contents" in pages[1]
    assert "What the edges add" in text and "cannot be traded" not in text
    about = json.loads((full.folder / "run.json").read_bytes())
    assert all(about[key] in squeezed(text) for key in ("code_hash", "config_hash", "data_hash"))


def test_it_has_bookmarks_vector_charts_and_the_files_that_they_name(full):
    pdf = pypdf.PdfReader(full.folder / "report.pdf")
    titles = [item.title for item in pdf.outline if not isinstance(item, list)]
    assert titles[:2] == ["Backtest of resgat/optimizer", "Protocol"] and "Why it picked these stocks" in titles
    assert not any(page.images for page in pdf.pages)
    sources = re.findall(r"Data: (\w+\.(?:parquet|json))", " ".join(pages_of(full.folder / "report.pdf")))
    assert {"attention.parquet", "branches.parquet", "decay.parquet", "exposures.parquet"} < set(sources)
    assert all((full.folder / name).is_file() for name in sources)


def test_figures_that_the_report_works_out_are_tables_too(full):
    text, tables = " ".join(pages_of(full.folder / "report.pdf")), full.tables
    shown = {
        "pairs": ("annual", "z.1%"),
        "ic_years": ("rank_ic", "z.3f"),
        "capacity": ("annual_excess", "z.1%"),
        "branch_means": ("own_ic", "z.3f"),
    }
    for name, (column, spec) in shown.items():
        rows = tables[name].head(1) if name in ("capacity", "branch_means") else tables[name]
        assert all(format(value, spec) in text for value in rows[column]), name
    assert all(f"{value:z.1%}" in text for value in tables["decile_years"].filter(model="resgat")["net"])
    assert all(f"{value:z.2f}" in text for value in tables["exposure_means"].filter(kind="style")["mean"])


def test_the_index_is_named_from_the_data(market, tmp_path):
    benchmark = market.benchmark.with_columns(symbol=pl.lit("000905.SH"))
    result = small_run(save(replace(market, benchmark=benchmark), tmp_path / "data"), costs={"impact": 0})
    page = pages_of(result.folder / "report.pdf")[0]
    assert "CSI 500" in page and "leave out market impact" in page


def test_an_untradable_protocol_says_so_and_users_text_stays_text(market, tmp_path):
    place = pl.col("symbol").rank("dense") % len(NAMES)
    names = place.replace_strict(dict(enumerate(NAMES)))
    bars = market.bars.with_columns(name=names, sector="行业" + names)
    result = small_run(
        save(replace(market, bars=bars), tmp_path / "*ST康美 #read(x) $a$"),
        models=["gat"],
        headline="gat/D10",
        trading={"fill": "same_close"},
        factors={"formulas": {f"f{name}": FORMULAS["surge"] for name in NAMES}},
    )
    pages = pages_of(result.folder / "report.pdf")
    assert all("cannot be traded" in page and "SIMULATED" not in page for page in pages)
    assert "*ST康美#read(x)$a$" in squeezed(pages[0]) and "Nobody could have earned" in pages[0]
    text = squeezed(" ".join(pages))
    assert all(
        f"f{name}" in text and text.count(f"行业{name}") >= 3 for name in NAMES
    )  # A table, and a chart's two axes.
    assert all(symbol + name in text for symbol, name in result.tables["positions"].select("symbol", "name").rows())


@pytest.mark.parametrize(
    ("ic", "growth", "sentence"),
    [
        (-0.05, 0.002, "ResGAT beats ridge beyond chance."),
        (0.05, 0.00001, "ResGAT does not beat ridge beyond chance."),
        (0.05, -0.002, "ResGAT does not beat ridge. "),
    ],
)
def test_page_one_judges_resgat_against_ridge_by_return(full, copy, ic, growth, sentence):
    """ResGAT is made ridge plus a known lead and some noise."""
    ridge, nav = full.tables["ic"].filter(model="ridge").drop_nulls(), full.nav.filter(portfolio="ridge/optimizer")
    noise = np.random.default_rng(0).normal(size=nav.height)
    daily, steps = (part - part.mean() for part in (noise[: ridge.height], noise[1:]))
    ours = ridge.with_columns(model=pl.lit("resgat"), rank_ic=pl.col("rank_ic") + ic + daily / 100)
    pl.concat([ridge, ours]).write_parquet(copy / "ic.parquet")
    lead = np.exp(np.cumsum([0, *(growth + steps / 1000)]))
    ours = nav.with_columns(portfolio=pl.lit("resgat/optimizer"), nav=pl.col("nav") * lead)
    pl.concat([nav, ours]).write_parquet(copy / "nav.parquet")
    assert sentence in first_page(copy)
    found, years = model_gap(StoredRun(copy), "resgat", "ridge"), (nav["date"][-1] - nav["date"][0]).days / 365.25
    assert (found.rank_ic, found.annual) == pytest.approx((ic, np.log(lead[-1]) / years), abs=1e-9)


@pytest.mark.parametrize(
    ("interval", "sentences"),
    [
        ([-0.1, 0.1], ["excess return cannot be told from zero", "Rank IC cannot be told from zero"]),
        ([0.01, 0.1], ["It beat the universe", "better than chance"]),
        ([-0.1, -0.01], ["It trailed the universe", "the wrong way round"]),
        ([None, None], ["too short to judge the difference", "too short to judge the scores"]),
    ],
)
def test_page_one_says_what_cannot_be_told_from_zero(copy, interval, sentences):
    metrics = json.loads((copy / "metrics.json").read_bytes())
    metrics["portfolios"]["resgat/optimizer"]["intervals"]["annual_excess"] = interval
    metrics["portfolios"]["resgat/rl"]["differences"]["top"]["annual"] = -0.123
    metrics["models"]["resgat"]["rank_ic_interval"] = interval
    (copy / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")
    page = first_page(copy)
    assert all(sentence in page for sentence in [*sentences, "RL lost to", "top by 12.3%"])
    assert "leave out market impact" not in page


def test_bare_us_bars_run_and_say_what_they_lack(market, tmp_path):
    bars = market.bars.select(
        "date",
        pl.col("open", "high", "low", "close") * pl.col("adj_factor"),
        "volume",
        symbol="US" + pl.col("symbol").rank("dense").cast(str),
    )
    result = small_run(
        save(MarketData(bars), tmp_path / "data"), allocators=["optimizer", "long_short"], top={"weighting": "cap"}
    )
    about = json.loads((result.folder / "run.json").read_text())
    assert about["market"] == "us" and sum(note.startswith("No ") for note in about["notes"]) == 6
    assert "returns are flattered" in first_page(result.folder)
    assert result.nav["benchmark"].count() == 0 and result.nav["nav"].is_finite().all()


@pytest.mark.parametrize(("stocks", "end"), [(1, None), (3, None), (40, date(2016, 12, 1))])
def test_tiny_universes_and_a_one_day_test_run(market, tmp_path, stocks, end):
    bars = market.bars.filter(pl.col("symbol").rank("dense") <= stocks)
    result = small_run(
        save(MarketData(bars), tmp_path / "data"),
        models=["resgat-correlation", "ridge", "ensemble"],
        allocators=["optimizer", "buffer", "dropout", "top"],
        split={"test_end": end},
    )
    assert result.nav["nav"].is_finite().all()


def test_the_rl_page_shows_every_seed():
    result = small_run(
        models=["none"],
        allocators=["rl"],
        draw_sectors=["sector 0-0", "sector 1-0", "sector 2-0"],
        rl={"start": "equal", "seeds": 2, "min_t": -99, "cash": True},
    )
    first, *_ = pages = pages_of(result.folder / "report.pdf")
    text = " ".join(pages)
    differences = result.metrics["portfolios"]["none/rl"]["differences"]
    assert all(name in text for name in ("rl, seed 0", "rl, seed 1", "equal"))
    assert list(differences) == ["equal"] and "left that rule in 3 of 3 folds" in first
    assert "Only these stocks are traded" in text and "Reinforcement learning on none" in text


def test_the_verdict_names_a_loss_and_takes_no_credit_for_the_rule():
    differences = {
        "top": {"annual": 0.1, "interval": [0.05, 0.2]},
        "buffer": {"annual": -0.031, "interval": [-0.1, 0.1]},
    }
    settings = {"start": "top", "learner": "a3c"}
    left, stayed = (
        verdict(settings, {"outcomes": {"folds": 2, "left_start": n}, "differences": differences}) for n in (1, 0)
    )
    assert "RL lost to buffer by 3.1%" in left and "It beat top" in left
    assert "that rule's own results" in stayed and "It beat" not in stayed
