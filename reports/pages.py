"""The report's pages, from the run folder alone."""

from collections.abc import Callable, Iterator
from functools import partial

import polars as pl

from resgat.reports import run_charts as charts
from resgat.reports.blocks import Block, block, chart, table
from resgat.reports.formats import number, percent
from resgat.reports.protocol import data_name, protocol
from resgat.reports.reinforcement import reinforcement
from resgat.reports.stored import StoredRun

Columns = dict[str, tuple[str, Callable[..., str]]]
three_places = partial(number, digits=3)

PORTFOLIO: Columns = {
    "final_nav": ("Final NAV", three_places),
    "annual_return": ("Annual return", percent),
    "sharpe": ("Sharpe", number),
    "max_drawdown": ("Max drawdown", percent),
    "annual_excess": ("Annual excess", percent),
    "annual_excess_over_index": ("Over the index", percent),
    "tracking_error": ("Tracking error", percent),
    "information_ratio": ("IR", number),
    "turnover": ("Daily turnover", percent),
}
SIGNAL: Columns = {
    "ic": ("IC", three_places),
    "rank_ic": ("Rank IC", three_places),
    "rank_icir": ("Rank ICIR", number),
    "rank_ic_t": ("Its t-statistic", partial(number, digits=1)),
    "spread_gross": ("Gross spread", percent),
    "spread_net": ("Net spread", percent),
}
PERIOD: Columns = {
    "days": ("Days", str),
    "return": ("Return", percent),
    "universe": ("Universe", percent),
    "excess": ("Excess", percent),
    **{key: PORTFOLIO[key] for key in ("max_drawdown", "information_ratio", "turnover")},
}
BRIDGE: Columns = {
    key: (key.replace("_", " ").capitalize(), partial(percent, digits=2))
    for key in ("gross", "blocked_orders", "commission", "duty", "slippage", "impact", "borrowing", "net")
}


def pages(run: StoredRun) -> Iterator[Block]:
    for page in (_summary, protocol, _models, _headline, reinforcement, _deciles):
        yield from page(run)


def _figures(corner: str, columns: Columns, rows: dict[str, dict]) -> Block:
    cells = [
        [name, *(show(row[key]) if key in row else "" for key, (_, show) in columns.items())]
        for name, row in rows.items()
    ]
    return table([corner, *(title for title, _ in columns.values())], cells)


def _summary(run: StoredRun) -> Iterator[Block]:
    figures, signal = run.metrics["portfolios"][run.headline], run.metrics["models"][run.headline.split("/")[0]]
    nav = run.table("nav", portfolio=run.headline)
    yield block("page", f"Backtest of {run.headline}")
    yield block(
        "text",
        f"Traded on {data_name(run)} from {nav['date'][1]} to {nav['date'][-1]}, the portfolio returned "
        f"{percent(figures['annual_return'])} a year after costs, and its universe "
        f"{percent(run.metrics['universe']['annual_return'])}. {_verdict(figures['intervals']['annual_excess'])}",
    )
    own = next(row for row in figures["capacity"] if row["capital"] == run.config["trading"]["capital"])
    if not run.config["costs"]["impact"] and run.config["costs"]["capacity_impact"]:
        yield block(
            "text",
            f"These figures leave out market impact. With a square-root model of it, an account of "
            f"{number(own['capital'], 0)} would have had an annual excess of {percent(own['annual_excess'])}.",
        )
    shown = ["annual_excess", "information_ratio", "annual_return", "sharpe", "max_drawdown", "turnover"]
    columns = {key: PORTFOLIO[key] for key in shown} | {"rank_ic": SIGNAL["rank_ic"]}
    values = figures | {"rank_ic": signal["rank_ic"]}
    intervals = figures["intervals"] | {"rank_ic": signal["rank_ic_interval"]}
    ends = {
        name: {key: pair[end] for key, pair in intervals.items()} for end, name in enumerate(["95% from", "95% to"])
    }
    yield _figures("", columns, {"Measured": values} | ends)
    yield chart(charts.headline(run.headline, nav))
    yield block(
        "note",
        "The headline is named by the config, never picked on results. Excess and IR are over the universe: "
        "the members' own total return. A price index leaves out dividends, so it is easier to beat. "
        "Intervals are from a block bootstrap.",
    )


def _verdict(interval: list) -> str:
    low, high = interval
    if low is None:
        return "The test is too short to judge the difference."
    if low <= 0 <= high:
        return "The excess return cannot be told from zero."
    return f"It {'beat' if low > 0 else 'trailed'} the universe by more than chance would explain."


def _models(run: StoredRun) -> Iterator[Block]:
    signals, portfolios = run.metrics["models"], run.metrics["portfolios"]
    yield block("page", "Models")
    yield _figures("Model", SIGNAL, signals)
    yield block("note", "The t-statistic is Newey-West's. The spread is the top decile less the bottom one, a year.")
    first = run.config["allocators"][0]
    yield from _edges(run, first)
    navs = {model: run.table("nav", portfolio=f"{model}/{first}") for model in run.models}
    yield chart(charts.models(f"NAV after costs, allocator {first}", navs))
    benchmarks = {"Universe": run.metrics["universe"], "Index": run.metrics["benchmark"]}
    for allocator in run.config["allocators"]:
        rows = {model: portfolios[f"{model}/{allocator}"] for model in run.models}
        yield block("heading", f"Allocator {allocator}, after costs")
        yield _figures("Model", PORTFOLIO, rows | {name: row for name, row in benchmarks.items() if row["final_nav"]})
        if allocator == "optimizer":
            lifted, held = (sum(row["outcomes"][key] for row in rows.values()) for key in ("turnover_lifted", "held"))
            yield block(
                "note",
                f"Over all models, {lifted} rebalances met the other bounds only by exceeding the one on turnover, "
                f"and {held} had no solution and kept their holdings.",
            )


def _edges(run: StoredRun, allocator: str) -> Iterator[Block]:
    """Each graph model beside the same network without edges, if that was run."""
    twins = {model: f"{model.partition('-')[0]}-none" for model in run.models}
    rows = [
        [
            model,
            *(three_places(run.metrics["models"][name]["rank_ic"]) for name in (model, twin)),
            *(number(run.metrics["portfolios"][f"{name}/{allocator}"]["information_ratio"]) for name in (model, twin)),
        ]
        for model, twin in twins.items()
        if twin in run.models and twin != model
    ]
    if rows:
        yield block("heading", "What the edges add")
        yield table(["Model", "Rank IC", "Without edges", f"IR, {allocator}", "Without edges"], rows)


def _headline(run: StoredRun) -> Iterator[Block]:
    name, figures = run.headline, run.metrics["portfolios"][run.headline]
    yield block("page", f"Risk and costs of {name}")
    yield chart(charts.underwater(name, run.table("nav", portfolio=name)))
    falls = run.table("drawdowns", portfolio=name).head(3).drop("portfolio").rows()
    if falls:
        rows = [[percent(depth), peak, trough, recovery or "not yet"] for peak, trough, recovery, depth in falls]
        yield table(["Drawdown", "Peak", "Trough", "Recovery"], rows)
    yield block("heading", "By year")
    years = run.table("periods", portfolio=name).filter(pl.col("period").str.len_chars() == 4)
    yield _figures("Year", PERIOD, {row["period"]: row for row in years.iter_rows(named=True)})
    yield block("heading", "Excess return from gross to net")
    yield _figures("", BRIDGE, {"A year": figures["bridge"]})
    blocked = ", ".join(f"{reason.replace('_', ' ')} {count:,}" for reason, count in figures["blocked_orders"].items())
    even = figures["break_even_bp"]
    margin = f"Costs of {number(even, 0)} bp on each side would leave no excess." if even and even > 0 else ""
    yield block(
        "note",
        f"Gross is the same targets with no costs and no order blocked. Orders blocked or cut: {blocked}. {margin}",
    )
    yield block("heading", "By account size, with market impact")
    columns = {key: PORTFOLIO[key] for key in ("annual_return", "annual_excess")}
    yield _figures("Account", columns, {number(row["capital"], 0): row for row in figures["capacity"]})


def _deciles(run: StoredRun) -> Iterator[Block]:
    if run.models == ["none"]:
        return
    layers = [f"D{n}" for n in range(1, 11)]
    yield block("page", "Deciles")
    yield block(
        "note", "Equal weights in fractional shares; D10 has the highest scores. The net spread pays for both legs."
    )
    for key, title in {"gross_annual_excess": "before", "annual_excess": "after"}.items():
        rows = {
            model: {layer: run.metrics["portfolios"][f"{model}/{layer}"][key] for layer in layers}
            for model in run.models
        }
        yield block("heading", f"Annual excess {title} costs")
        yield _figures("Model", {layer: (layer, percent) for layer in layers}, rows)
    for model in run.models:
        yield chart(charts.deciles(model, run.table("deciles", model=model)))
