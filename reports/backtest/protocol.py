"""How the figures were made."""

from collections.abc import Iterator
from typing import Any

from resgat.backtest.exchange import AUCTIONS
from resgat.core.messages import message
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, chart, table
from resgat.reports.render.formats import percent, whole
from resgat.reports.render.language import listed, sentences, tr
from resgat.reports.stored import Stored, StoredRun, file_name

FILLS = {
    "open": message("the next open"),
    "vwap": message("the next day's VWAP"),
    "close": message("the next close"),
    "same_close": message("that same close, a price that is gone when the score exists"),
}
PRICES = {"open": message("the open"), "vwap": message("the VWAP"), "close": message("the close")}
TRANSFORMS = {"rank": message("ranks"), "zscore": message("z-scores"), "both": message("ranks and z-scores")}
SCHEMES = {"rolling": message("Rolling"), "expanding": message("Expanding"), "fixed": message("Fixed")}
MARKETS = {"cn": message("A-share"), "us": message("US")}
# Values of settings, which are translated where they are shown.
SETTING_VALUES = [message("weekly"), message("monthly"), message("industry"), message("size"), message("drop")]
SETTING_VALUES += [message("fill"), message("winsorise"), message("neutralise"), message("normalise"), message("mean")]
SETTING_VALUES += [message("median"), message("constant"), message("last"), message("mad"), message("std")]
SETTING_VALUES += [message("quantile"), message("zscore"), message("minmax"), message("rank")]
WEIGHTINGS = {
    "official": message("by their official weights, which drift with prices between lists"),
    "float_cap": message("weighted by float cap"),
    "equal": message("equally weighted"),
}
LISTED_FOLDS = 8


def protocol(run: StoredRun) -> Iterator[Block]:
    rows = {tr("Data"): data(run)} | _signal(run) | _trading(run)
    rows[tr("Universe")] = benchmark(run)
    if "universe" in run.config:
        rows[tr("Stocks")] = _stocks(run)
    yield block("section", tr("Protocol"))
    yield table([tr("Stage"), tr("What was done")], rows.items(), prose=True)
    if not run.has("folds"):
        return
    folds = run.table("folds")
    yield chart(charts.folds(folds), "folds.parquet")
    if folds.height <= LISTED_FOLDS:
        spans = [[_days(start, end) for start, end in zip(fold[::2], fold[1::2], strict=True)] for fold in folds.rows()]
        head = [tr("Fold"), tr("Training"), tr("Validation"), tr("Scores")]
        yield table(head, [[n, *span] for n, span in enumerate(spans, 1)])
    yield block("note", tr("The gaps are the purge: every label is complete before the next span begins."))


def benchmark(run: StoredRun) -> str:
    if "weighting" not in run.about:
        return tr("The members' total return without costs, weighted by float cap, or equally where there are no caps.")
    return tr(
        "The universe is the benchmark {name}: the total return of its stocks, {weighted}.",
        name=run.about["benchmark"],
        weighted=tr(WEIGHTINGS[run.about["weighting"]]),
    )


def _stocks(run: StoredRun) -> str:
    settings = run.config["universe"]
    young = tr("Not bought in their first {n} days.", n=settings["min_listed_days"])
    return sentences(
        tr("Learnt from {names}.", names=listed(run.about["trained_on"])) if run.has("folds") else "",
        tr("Bought from {names}.", names=listed(settings.get("trade", [settings["benchmark"]]))),
        "" if settings["buy_st"] or run.about["market"] != "cn" else tr("Not bought while ST or delisting."),
        young if settings["min_listed_days"] else "",
        tr("Bought only where {formula}.", formula=settings["screen"]) if "screen" in settings else "",
        tr("Those in {file} are excluded.", file=file_name(settings["exclude"])) if "exclude" in settings else "",
    )


def data(stored: Stored) -> str:
    about = stored.about
    days = _days(about["first_date"], about["last_date"])
    return tr("From {data}: {stocks} stocks, {days}.", data=stored.data_name, stocks=whole(about["stocks"]), days=days)


def factors(stored: Stored, count: int) -> str:
    settings = stored.config["factors"]
    sources = [
        *(file_name(name) for name in settings["sets"] if name != "fundamental" or stored.about.get("statements")),
        *([tr("your own")] if settings["formulas"] or settings["columns"] else []),
    ]
    credit = tr("Alpha101 is from Kakushadze (2016); WorldQuant retains the rights in it.")
    return sentences(
        tr("{count}, from {sets}.", count=count, sets=listed(sources)), (credit if "alpha101" in sources else "")
    )


def judged_on(stored: Stored) -> str:
    label = stored.config["label"]
    price, start = tr(PRICES[stored.label_price]), label["delay"]
    return tr(
        "Against the return from {price} of T+{start} to that of T+{end}.",
        price=price,
        start=start,
        end=start + stored.horizon,
    )


def _days(first: object, last: object) -> str:
    return tr("{low} to {high}", low=first, high=last) if first else tr("none")


def _signal(run: StoredRun) -> dict[str, str]:
    config, label, ic = run.config, run.config["label"], {message("IC"): judged_on(run)}
    if "scores" in config:
        origin = tr(
            "Read from {file}. Whether they look ahead cannot be checked here.", file=file_name(config["scores"])
        )
        return {tr("Scores"): origin} | ic
    if not run.scored:
        return {tr("Scores"): tr("There is no predictor: every stock has the same score.")}
    if run.has("ensemble"):
        members = listed(run.table("ensemble")["model"].unique(maintain_order=True))
        ic = {tr("Ensemble"): tr("A blend of {models}.", models=members)} | ic
    ranks = tr(
        "Daily {transform} of the {days}-day return from {price} of T+{start}.",
        transform=tr(TRANSFORMS[label.get("transform", "rank")]),
        price=tr(PRICES[run.label_price]),
        start=label["delay"],
        days=listed(label["horizons"]),
    )
    net = tr("Net of {these}.", these=listed(map(tr, label["neutralise"]))) if label["neutralise"] else ""
    tried = sum(figures["variants_tried"] for figures in run.metrics["models"].values())
    tuning = tr("{count} variants were tried, all before the test.", count=tried)
    return {
        tr("Factors"): factors(run, run.about["factors"]),
        tr("Preprocessing"): listed(map(_step, config["preprocess"])) or tr("none"),
        tr("Label"): sentences(ranks, net),
        tr("Training"): sentences(
            tr("{scheme} split, seed {seed}.", scheme=tr(SCHEMES[config["split"]["scheme"]]), seed=config["seed"]),
            tuning if run.has("tuning") else tr("No tuning in this run."),
        ),
    } | ic


def _step(step: dict[str, Any]) -> str:
    details = [step["method"]] if "method" in step else step.get("on", [])
    details = listed(map(tr, details + ([message("through time")] if step.get("window") else [])))
    return tr("{step} ({details})", step=tr(step["step"]), details=details) if details else tr(step["step"])


def _trading(run: StoredRun) -> dict[str, str]:
    trading, costs = run.config["trading"], run.config["costs"]
    every, limits = trading["rebalance"], trading["price_limits"] and run.about["market"] == "cn"
    schedule = tr(every) if isinstance(every, str) else tr("daily") if every == 1 else tr("every {n} days", n=every)
    cap = tr("An order takes at most {share} of mean volume.", share=percent(trading["volume_share"], 0))
    rl = run.config["rl"] if "rl" in run.allocators else {"leverage": 1, "shorting": False}
    fees = {name: f"{costs[f'{name}_bp']:g}" for name in ("commission", "slippage", "borrow", "margin")}
    return {
        tr("Orders"): sentences(
            tr(
                "Sized at the close of day T, {when}, and filled at {price}.",
                when=schedule,
                price=tr(FILLS[trading["fill"]]),
            ),
            tr("Halts and price limits block them.") if limits else tr("Halts block them."),
            (cap if trading["volume_share"] else ""),
        ),
        tr("Account"): sentences(
            tr(
                "{capital} under {market} rules. A holding is written down after {days} days without a bar.",
                capital=whole(trading["capital"]),
                market=tr(MARKETS[run.about["market"]]),
                days=trading["write_down_days"],
            ),
            _lots(run),
        ),
        tr("Costs"): sentences(
            tr("On each side {commission} bp commission and {slippage} bp slippage.", **fees),
            tr("The duties of the day.") if costs["duties"] else tr("No duties."),
            _impact(trading, costs),
            _dividend_tax(run),
            (tr("Shorts pay {borrow} bp a year.", **fees) if rl["shorting"] or "long_short" in run.allocators else ""),
            (
                tr(
                    "rl may hold {times} times its value, on credit at {margin} bp.",
                    times=f"{rl['leverage']:g}",
                    **fees,
                )
                if rl["leverage"] > 1
                else ""
            ),
        ),
    }


def _lots(run: StoredRun) -> str:
    if any(note.code == "adjusted_prices" for note in run.notes):
        return tr("Orders are in whole lots, except where a stock's prices are adjusted.")
    return tr("Orders are in whole lots.")


def _impact(trading: dict[str, Any], costs: dict[str, Any]) -> str:
    if not costs["impact"]:
        return tr("No market impact.")
    size = f"{costs['impact']:g}"
    if trading["fill"] in AUCTIONS and "auction_share" in costs:
        template = message("Market impact of {size}, in an auction that has {share} of the day's volume.")
        return tr(template, size=size, share=percent(costs["auction_share"]))
    return tr("Market impact of {size}.", size=size)


def _dividend_tax(run: StoredRun) -> str:
    rate = run.config["costs"].get("dividend_tax")
    if rate:
        return tr("Dividends are taxed at {rate}.", rate=percent(rate, 0))
    if rate is None and run.about["market"] == "cn" and "dividend_tax" in run.figures["bridge"]:
        return tr("Dividends are taxed by the time held.")
    return tr("No dividend tax.")
