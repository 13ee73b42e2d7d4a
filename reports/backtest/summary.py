"""Page one, which stands alone."""

from collections.abc import Iterator

from resgat.reports.backtest.pairs import model_gap, side
from resgat.reports.backtest.protocol import benchmark
from resgat.reports.backtest.reinforcement import verdict
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, bullets, cards, chart, figures
from resgat.reports.render.chart_style import pen
from resgat.reports.render.charts import INDEX, UNIVERSE, Line, Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import percent, span, three_places, whole
from resgat.reports.render.language import sentences, tr
from resgat.reports.stored import StoredRun


def summary(run: StoredRun) -> Iterator[Block]:
    nav = run.nav()
    yield block("page", run.title)
    yield block(
        "lead",
        tr(
            "Tested on {data} from {first} to {last}: {days} days out of sample, after costs.",
            data=run.data_name,
            first=nav["date"][1],
            last=nav["date"][-1],
            days=whole(nav.height - 1),
        ),
    )
    values = {"monthly_win_rate": None} | run.figures
    intervals = run.figures["intervals"]
    shown = only("annual_excess", "information_ratio", "excess_drawdown", "monthly_win_rate", "turnover")
    yield cards(
        (
            tr(title),
            show(values[key]),
            tr("95%: {interval}", interval=span(intervals[key], show)) if key in intervals else "",
        )
        for key, (title, show) in shown.items()
    )
    found = [_tradable(run), _return(run), _fragility(run), _signal(run), _ridge(run), _rl(run), _data(run)]
    yield bullets(filter(None, found))

    curves = [Line(run.headline, nav["date"], nav["nav"], pen(0) | {"linewidth": 1.4})]
    curves.append(Line(tr("Universe"), nav["date"], nav["universe"], UNIVERSE))
    curves += [Line(run.index_name, nav["date"], nav["benchmark"], INDEX)] if nav["benchmark"].count() else []
    ahead = Plot(tr("NAV relative to the universe"), [Line("", *charts.relative(nav), pen(0))], percent=True)
    yield chart(charts.lines([Plot(tr("NAV after costs"), curves), ahead], 1, 1.9), "nav.parquet")
    rows = {run.headline: run.figures} | benchmarks(run)
    yield figures("", only("final_nav", "annual_return", "sharpe", "max_drawdown"), rows, marked=run.headline)
    yield block(
        "note",
        sentences(
            benchmark(run),
            tr(
                "Excess and IR are over it. A price index leaves out dividends, so it is easier to beat. The "
                "headline is named by the config, never picked on results. "
                "Intervals are from a block bootstrap, and need 60 days."
            ),
        ),
    )


def benchmarks(run: StoredRun) -> dict[str, dict]:
    rows = {tr("Universe"): run.metrics["universe"], run.index_name: run.metrics["benchmark"]}
    return {name: row for name, row in rows.items() if row["final_nav"]}


def _tradable(run: StoredRun) -> str:
    return sentences(*run.untradable, tr("Nobody could have earned the returns below.")) if run.untradable else ""


def _return(run: StoredRun) -> str:
    verdicts = {
        None: tr("The test is too short to judge the difference."),
        0: tr("The excess return cannot be told from zero."),
        1: tr("It beat the universe by more than chance would explain."),
        -1: tr("It trailed the universe by more than chance would explain."),
    }
    own, universe = percent(run.figures["annual_return"]), percent(run.metrics["universe"]["annual_return"])
    gap, excess = percent(run.figures["compound_excess"]), percent(run.figures["annual_excess"])
    why = tr(
        "Compounded, the gap is {gap}; the annual excess of {excess} is the mean daily gap times a year's days.",
        gap=gap,
        excess=excess,
    )
    return sentences(
        tr("The portfolio returned {own} a year after costs, and its universe {universe}.", own=own, universe=universe),
        why if gap != excess else "",
        verdicts[side(run.figures["intervals"]["annual_excess"])],
    )


def _fragility(run: StoredRun) -> str:
    costs, capital, parts = run.config["costs"], run.config["trading"]["capital"], []
    pays_impact = costs["impact"] and run.headline == f"{run.model}/{run.allocator}"  # A decile never does.
    if not pays_impact and costs["capacity_impact"]:
        own = next(row for row in run.figures["capacity"] if row["capital"] == capital)
        parts.append(
            tr(
                "These figures leave out market impact. With a square-root model of it, an account of {capital} "
                "would have had an annual excess of {excess}.",
                capital=whole(capital),
                excess=percent(own["annual_excess"]),
            )
        )
    if (late := run.figures.get("annual_excess_a_day_late")) is not None:
        parts.append(tr("Trading a day late would have made the annual excess {excess}.", excess=percent(late)))
    return sentences(*parts)


def _signal(run: StoredRun) -> str:
    if not run.scored:
        return ""
    verdicts = {
        None: tr("The test is too short to judge the scores."),
        0: tr("The Rank IC cannot be told from zero."),
        1: tr("The scores ordered the returns that followed better than chance would."),
        -1: tr("The scores ordered the returns that followed the wrong way round."),
    }
    signal = run.metrics["models"][run.model]
    figure = tr(
        "The Rank IC is {ic} ({span}).",
        ic=three_places(signal["rank_ic"]),
        span=span(signal["rank_ic_interval"], three_places),
    )
    outside = tr("They came from a file, and whether they look ahead cannot be checked here.")
    return sentences(figure, verdicts[side(signal["rank_ic_interval"])], (outside if "scores" in run.config else ""))


def _ridge(run: StoredRun) -> str:
    model = run.foremost([name for name in run.models if name.startswith("resgat")])
    if model is None:
        return ""
    if "ridge" not in run.models:
        return tr("Ridge was not run, so nothing here shows that ResGAT beats a linear model.")
    found = model_gap(run, model, "ridge")
    if side(found.interval) == 1:
        verdict = tr("ResGAT beats ridge beyond chance.")
    elif found.annual > 0:
        verdict = tr("ResGAT does not beat ridge beyond chance.")
    else:
        verdict = tr("ResGAT does not beat ridge.")
    return sentences(
        verdict,
        tr(
            "{model} less ridge is {ic} in Rank IC ({ic_span}) and, under {allocator}, {gap} a year ({span}).",
            model=model,
            ic=three_places(found.rank_ic),
            ic_span=span(found.rank_ic_interval, three_places),
            allocator=run.allocator,
            gap=percent(found.annual),
            span=span(found.interval),
        ),
    )


def _rl(run: StoredRun) -> str:
    return verdict(run.config["rl"], run.metrics["portfolios"][f"{run.model}/rl"]) if "rl" in run.allocators else ""


def _data(run: StoredRun) -> str:
    rest = tr("Findings about the data: {count}, listed at the end.", count=len(run.findings))
    return sentences(*run.flattering[:2], rest) if run.findings else ""
