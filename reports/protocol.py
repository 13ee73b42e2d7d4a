"""The page that says how the figures were made."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from resgat.reports.blocks import Block, block, table
from resgat.reports.formats import number, percent
from resgat.reports.stored import StoredRun

FILLS = {
    "open": "the next open",
    "vwap": "the next day's VWAP",
    "close": "the next close",
    "same_close": "that same close, a price that is gone when the score exists",
}
MARKETS = {"cn": "A-share", "us": "US"}


def data_name(run: StoredRun) -> str:
    return "a simulated market" if run.about["simulated"] else Path(run.config["data"]).name


def protocol(run: StoredRun) -> Iterator[Block]:
    about = run.about
    rows = {"Data": f"{data_name(run)}: {about['stocks']:,} stocks, {about['first_date']} to {about['last_date']}."}
    rows |= _signal(run) | _trading(run)
    rows["Universe"] = (
        "The members' total return without costs, weighted by float cap, or equally where there are no caps."
    )
    rows["Software"] = ", ".join(f"{name} {version}" for name, version in about["versions"].items())
    yield block("page", "Protocol")
    yield table(["Stage", "What was done"], rows.items(), prose=True)
    if run.has("folds"):
        yield block("heading", "Folds")
        spans = [
            [f"{start} to {end}" if start else "none" for start, end in zip(fold[::2], fold[1::2], strict=True)]
            for fold in run.table("folds").rows()
        ]
        yield table(["Fold", "Training", "Validation", "Scores"], [[n, *span] for n, span in enumerate(spans, 1)])
        yield block("note", "The gaps are the purge: every label is complete before the next span begins.")
    if about["notes"]:
        yield block("heading", "What the run did without")
        yield from (block("text", note) for note in about["notes"])


def _signal(run: StoredRun) -> dict[str, str]:
    config, label = run.config, run.config["label"]
    start = f"{label['price']} T+{label['delay']}"
    ic = {"IC": f"Against the return from {start} to {label['price']} T+{label['delay'] + label['horizons'][0]}."}
    if "scores" in config:
        return {
            "Scores": f"Read from {Path(config['scores']).name}. Whether they look ahead cannot be checked here."
        } | ic
    if run.models == ["none"]:
        return {"Scores": "There is no predictor: every stock has the same score."}
    if run.has("ensemble"):
        ic = {"Ensemble": f"A blend of {', '.join(run.table('ensemble')['model'].unique(maintain_order=True))}."} | ic
    factors = config["factors"]
    sources = [*factors["sets"], *["your own"] * bool(factors["formulas"] or factors["columns"])]
    credit = " Alpha101 is from Kakushadze (2016); WorldQuant retains the rights in it." * ("alpha101" in sources)
    net = f", net of {' and '.join(label['neutralise'])}" * bool(label["neutralise"])
    tried = sum(figures["variants_tried"] for figures in run.metrics["models"].values())
    return {
        "Factors": f"{run.about['factors']}, from {', '.join(sources)}.{credit}",
        "Preprocessing": ", ".join(_step(step) for step in config["preprocess"]) or "none",
        "Label": f"Daily ranks of the return from {start} over {', '.join(map(str, label['horizons']))} days{net}.",
        "Training": f"{config['split']['scheme'].capitalize()} split, seed {config['seed']}; "
        + (f"{tried} variants were tried, all before the test." if run.has("tuning") else "no tuning in this run."),
    } | ic


def _step(step: dict[str, Any]) -> str:
    detail = step.get("method") or " and ".join(step.get("on", []))
    return step["step"] + f" ({detail}{' through time' * bool(step.get('window'))})" * bool(detail)


def _trading(run: StoredRun) -> dict[str, str]:
    trading, costs = run.config["trading"], run.config["costs"]
    every = trading["rebalance"]
    schedule = every if isinstance(every, str) else "daily" if every == 1 else f"every {every} days"
    blocks = "Halts and price limits" if trading["price_limits"] and run.about["market"] == "cn" else "Halts"
    cap = f" An order takes at most {percent(trading['volume_share'], 0)} of mean volume." * bool(
        trading["volume_share"]
    )
    rl = run.config["rl"] if "rl" in run.config["allocators"] else {"leverage": 1, "shorting": False}
    shorts = rl["shorting"] or "long_short" in run.config["allocators"]
    borrowing = f" Shorts pay {costs['borrow_bp']:g} bp a year." * shorts
    if rl["leverage"] > 1:
        borrowing += f" rl may hold {rl['leverage']:g} times its value, on credit at {costs['margin_bp']:g} bp."
    return {
        "Orders": f"Sized at the close of day T, {schedule}, and filled at {FILLS[trading['fill']]}. "
        f"{blocks} block them.{cap}",
        "Account": f"{number(trading['capital'], 0)} under {MARKETS[run.about['market']]} rules, in whole lots. "
        f"A holding is written down after {trading['write_down_days']} days without a bar.",
        "Costs": f"On each side {costs['commission_bp']:g} bp commission and {costs['slippage_bp']:g} bp slippage; "
        f"{'the' if costs['duties'] else 'no'} duties of the day; "
        + (f"market impact of {costs['impact']:g}." if costs["impact"] else "no market impact.")
        + borrowing,
    }
