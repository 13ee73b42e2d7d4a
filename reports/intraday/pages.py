"""The PDF and the closing table of an intraday run, from its folder alone."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table
from scipy.special import stdtrit

from resgat.core.messages import message
from resgat.reports.intraday import charts
from resgat.reports.render.blocks import Block, Columns, block, bullets, cards, chart, figures, table
from resgat.reports.render.formats import number, percent, whole
from resgat.reports.render.language import in_language, sentences, tr
from resgat.reports.render.pdf import typeset
from resgat.reports.stored import Stored

NAMES = {
    "ddpg_lstm": "DDPG-LSTM",
    "ddpg": message("Dense DDPG"),
    "dqn": message("Dense DQN"),
    "no_memory": message("Without memory"),
    "unpriced_fee": message("Unpriced fee"),
    "buy_and_hold": message("Buy and hold"),
    "kalman": message("Kalman filter"),
}
SPANS = {"train": message("Training span"), "validation": message("Validation span"), "test": message("Test span")}
CONFIDENCE, MOSTLY = 0.975, 0.9
CORE = ["end_profit", "sharpe", "t", "trades", "fees", "late_profit"]


class StoredIntraday(Stored):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.metrics = self.json("metrics")
        self.headline, self.fee = self.config["methods"][0], self.config["fees_bp"][0]
        self.rules = ["buy_and_hold", *(["kalman"] if self.about["simulated"] else [])]
        self.compared: list[str] = self.config["methods"] + self.rules
        self.learners: list[str] = self.config["methods"] + self.config["ablations"]

    def means(self, fee: float) -> dict[str, dict[str, Any]]:
        return {row["method"]: row for row in self.metrics["means"] if row["fee_bp"] == fee}

    def columns(self, *keys: str) -> Columns:
        # An index moves by points, and a fund or a currency by thousandths of one.
        points = partial(number, digits=max(1, math.ceil(-math.log10(self.about["scale"]))))
        every: Columns = {
            "end_profit": (message("End profit"), points),
            "sharpe": (message("Sharpe"), number),
            "t": (message("t"), number),
            "trades": (message("Completed trades"), whole),
            "fees": (message("Fees paid"), points),
            "late_profit": (message("Filled a minute late"), points),
            "lowest": (message("Worst seed"), points),
            "highest": (message("Best seed"), points),
            "max_drawdown": (message("Max drawdown"), points),
            "long": (message("Long"), partial(percent, digits=0)),
            "short": (message("Short"), partial(percent, digits=0)),
        }
        return {key: every[key] for key in keys}

    @property
    def warnings(self) -> list[str]:
        simulated = (
            [tr("SIMULATED MINUTES: these figures say nothing about real returns.")] if self.about["simulated"] else []
        )
        return [*simulated, tr("Orders fill at the very close that decided them, with no spread: no account can.")]


def write_intraday_report(folder: Path, language: str | None = None, out: Path | None = None) -> Path:
    """By default in the run's own language, and as its report.pdf."""
    run, path = StoredIntraday(folder), out or folder / "report.pdf"
    with in_language(language := language or run.config["report"]["language"]):
        blocks = [*_summary(run), *_protocol(run), *_positions(run), *_variations(run), *_each_seed(run)]
        typeset(path, "resgat intraday", blocks, run.warnings, language)
    return path


def print_intraday(folder: Path) -> None:
    run = StoredIntraday(folder)
    columns = run.columns("end_profit", "sharpe", "t", "trades", "late_profit")
    headings = (
        Column(heading, justify="right")
        for heading in (message("Fee, bp"), "Profit", message("Sharpe"), "t", "Trades", "Late")
    )
    shown = Table(Column(message("Method"), no_wrap=True), *headings, box=box.SIMPLE_HEAD, pad_edge=False)
    for fee in run.config["fees_bp"]:
        for method, row in run.means(fee).items():
            shown.add_row(NAMES[method], f"{fee:g}", *(show(row[key]) for key, (_, show) in columns.items()))
    Console(markup=False, highlight=False).print(shown)
    print("Means over the seeds, in points after fees on the test span. Late: each order filled a minute later.")
    print(_verdict(run), *run.warnings, f"Report: {folder / 'report.pdf'}", sep="\n")


def _names(methods: Iterable[str]) -> dict[str, str]:
    return {method: tr(NAMES[method]) for method in methods}


def _means(run: StoredIntraday, fee: float, methods: Iterable[str]) -> Block:
    rows = {name: run.means(fee)[method] for method, name in _names(methods).items()}
    return figures(
        tr("Mean of the seeds"), run.columns(*CORE, "lowest", "highest"), rows, marked=tr(NAMES[run.headline])
    )


def _verdict(run: StoredIntraday) -> str:
    means, name = run.means(run.fee), tr(NAMES[run.headline])
    own, needed = means[run.headline], stdtrit(max(run.about["spans"]["test"]["days"] - 1, 1), CONFIDENCE)
    if own["end_profit"] <= 0:
        outcome = tr("{name} made no profit after fees.", name=name)
    elif (own["t"] or 0) < needed:
        outcome = tr("The profit of {name} is within what chance gives (t = {t}).", name=name, t=number(own["t"]))
    else:
        outcome = tr("The profit of {name} is more than chance gives (t = {t}).", name=name, t=number(own["t"]))
    best = max((method for method in run.compared if method != "kalman"), key=lambda m: means[m]["end_profit"])
    seeds = [row for row in run.metrics["seeds"] if (row["method"], row["fee_bp"]) == (run.headline, run.fee)]
    still = sum(max(row["long"], row["short"]) > MOSTLY for row in seeds)
    one_sided = tr(
        "In {still} of {seeds} seeds it held one side over 90% of the time: a bet on the direction, not timing.",
        still=still,
        seeds=len(seeds),
    )
    idle = sum(row["long"] + row["short"] < 1 - MOSTLY for row in seeds)
    known = means.get("kalman")
    share = own["end_profit"] / known["end_profit"] if known and (known["t"] or 0) >= needed else None
    return sentences(
        outcome,
        (
            tr("It earned {share} as much as a Kalman filter that knows the model.", share=percent(share, 0))
            if share
            else ""
        ),
        (one_sided if still else ""),
        (
            tr("In {idle} of {seeds} seeds it stayed flat over 90% of the time.", idle=idle, seeds=len(seeds))
            if idle
            else ""
        ),
        (tr("{best} did better.", best=tr(NAMES[best])) if best != run.headline else ""),
    )


def _summary(run: StoredIntraday) -> Iterator[Block]:
    means, test = run.means(run.fee), run.about["spans"]["test"]
    own, held = means[run.headline], means["buy_and_hold"]
    yield block("page", tr("{name} on {symbol}", name=tr(NAMES[run.headline]), symbol=run.about["symbol"]))
    lead = message("Test span {first} to {last}; one unit; a fee of {fee:g} bp on closing; seeds: {seeds}.")
    yield block("lead", tr(lead, fee=run.fee, seeds=run.config["seeds"], **test))
    yield cards(
        (tr(title), show(own[key]), tr("Buy and hold: {value}", value=show(held[key])))
        for key, (title, show) in run.columns("end_profit", "sharpe", "trades", "max_drawdown").items()
    )
    yield block("text", _verdict(run))
    title = tr("Cumulative profit after fees, in points: each seed and their mean")
    drawn = charts.profits(title, run.table("positions", fee_bp=run.fee), _names(run.compared), 2.7)
    yield chart(drawn, "positions.parquet")
    yield _means(run, run.fee, run.compared)
    yield block(
        "note",
        tr(
            "Profits are points of the price. Sharpe is of daily profits, over 252 days a year. t is that of the mean "
            "daily profit of the seeds together; below 2 it may well be chance. A minute late, the same positions are "
            "taken one bar later."
        ),
    )


def _positions(run: StoredIntraday) -> Iterator[Block]:
    yield block("page", tr("Positions over the price"))
    yield block("lead", tr("One band for each seed, the first on top. Paler colours are flat or mixed."))
    names = _names(run.learners + run.rules[1:])
    drawn = charts.positions_over_price(run.table("prices"), run.table("positions", fee_bp=run.fee), names)
    yield chart(drawn, "prices.parquet", "positions.parquet")


def _variations(run: StoredIntraday) -> Iterator[Block]:
    if ablations := run.config["ablations"]:
        methods = [method for method in ("ddpg_lstm", "ddpg") if method in run.learners] + ablations
        yield block("page", tr("What the cell and the reward add"))
        yield block(
            "text",
            tr(
                "Dense DDPG has a dense layer in place of the cell. Without memory, the cell is cleared every minute. "
                "With the unpriced fee, training is charged the rate alone, not the rate times the price. All pay the "
                "true fee here."
            ),
        )
        title, held = tr("Cumulative profit after fees, in points"), run.table("positions", fee_bp=run.fee)
        yield chart(charts.profits(title, held, _names(methods), 2.4), "positions.parquet")
        yield _means(run, run.fee, methods)
    for fee in run.config["fees_bp"][1:]:
        yield block("section", tr("Trained and traded at {fee:g} bp", fee=fee))
        title, held = tr("Cumulative profit after fees, in points"), run.table("positions", fee_bp=fee)
        yield chart(charts.profits(title, held, _names(run.compared), 2.0), "positions.parquet")
        yield _means(run, fee, run.compared)


def _each_seed(run: StoredIntraday) -> Iterator[Block]:
    yield block("page", tr("Every seed"))
    yield chart(charts.learning(run.table("learning", fee_bp=run.fee), _names(run.learners)), "learning.parquet")
    columns = run.columns(*CORE, "long", "short")
    head = [tr("Method"), tr("Fee, bp"), tr("Seed"), *(tr(title) for title, _ in columns.values())]
    rows = [
        [tr(NAMES[row["method"]]), f"{fee:g}", "" if row["seed"] is None else row["seed"]]
        + [show(row[key]) for key, (_, show) in columns.items()]
        for fee in run.config["fees_bp"]
        for row in run.metrics["seeds"]
        if row["fee_bp"] == fee
    ]
    yield table(head, rows)


def _protocol(run: StoredIntraday) -> Iterator[Block]:
    yield block("heading", tr("How this was measured"))
    rows = [
        [tr(SPANS[name]), part["first"], part["last"], whole(part["minutes"]), whole(part["days"])]
        for name, part in run.about["spans"].items()
    ]
    yield table(["", tr("First minute"), tr("Last minute"), tr("Minutes"), tr("Days")], rows)
    nights = {
        "hold": message("Positions are held overnight and take the gap."),
        "flat": message("Positions are closed before each night, and no gap is earned or seen."),
    }
    state = message(
        "A state is the last {window} close differences and the position held. The differences are divided by "
        "{scale:.4g}, their standard deviation in training."
    )
    training = message(
        "Each agent trained for {steps:,} minutes. Of {checkpoints} checkpoints, the one that earned most in "
        "validation traded the test span, and learned nothing there."
    )
    simulation = message(
        "The simulated drift has {drift:g} of the noise's deviation and a half-life of {half_life:g} minutes. The "
        "Kalman filter knows both, and its thresholds were tuned on another simulation."
    )
    yield bullets(
        [
            tr(state, window=run.config["spans"]["window"], scale=run.about["scale"]),
            tr("A position earns the next price change. It is closed, and pays its fee, where a segment or span ends."),
            tr(nights[run.config["spans"]["overnight"]]),
            tr(training, **run.config["agent"]),
            *([tr(simulation, **run.config["simulation"])] if run.about["simulated"] else []),
        ]
    )
