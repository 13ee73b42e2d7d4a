"""Several runs side by side. Each is known by a number, in the order given."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from resgat.backtest.selection import choose
from resgat.core.messages import message
from resgat.reports.backtest.pairs import gap, gaps_note, gaps_table
from resgat.reports.provenance import HASHES
from resgat.reports.render import charts
from resgat.reports.render.blocks import Block, block, bullets, chart, figures, heat, table
from resgat.reports.render.charts import Plot
from resgat.reports.render.columns import only
from resgat.reports.render.formats import number, percent, three_places
from resgat.reports.render.language import listed, sentences, tr
from resgat.reports.research.selection import verdict, verdict_note
from resgat.reports.run_format import result_settings
from resgat.reports.stored import StoredRun

SHOWN = only("annual_return", "annual_excess", "information_ratio", "max_drawdown", "turnover", "rank_ic")


def warnings(runs: Sequence[StoredRun]) -> Iterator[str]:
    for text in dict.fromkeys(warning for run in runs for warning in run.warnings):
        concerned = [n for n, run in enumerate(runs, 1) if text in run.warnings]
        yield text if len(concerned) == len(runs) else tr("Run {runs}: {text}", runs=listed(concerned), text=text)


def comparison(runs: Sequence[StoredRun]) -> Iterator[Block]:
    named = {tr("Run {n}", n=n): run for n, run in enumerate(runs, 1)}
    (first, base), *others = named.items()
    settings = _differences(named)
    yield block("page", tr("Comparison of {n} runs", n=len(runs)))
    rows = [[name, run.folder.resolve().name, run.headline, run.data_name, *_days(run)] for name, run in named.items()]
    yield table(
        ["", *map(tr, [message("Folder"), message("Headline"), message("Data"), message("From"), message("To")])],
        rows,
        prose=True,
    )

    gaps = {(name, first): gap((run, run.headline), (base, base.headline)) for name, run in others}
    alike = len({(run.about["data_hash"], run.horizon, *_days(run)) for run in runs}) == 1
    found = [
        (
            tr("The runs differ in data, days or the horizon of the IC. Paired tests use only the days in common.")
            if not alike
            else ""
        ),
        *verdict(choose([run.nav() for run in runs]).stored(), lambda n: tr("Run {n}", n=n)),
    ]
    yield bullets(filter(None, found))
    headlines = {name: _figures(run) for name, run in named.items()}
    columns = {
        **only("annual_excess"),
        "low": (message("95% from"), percent),
        "high": (message("95% to"), percent),
        **SHOWN,
    }
    yield figures(tr("After costs"), columns, headlines)
    if list(settings) == ["seed"]:
        yield from _seed_spread(list(headlines.values()))
    navs = {name: (run.nav()["date"], run.nav()["nav"]) for name, run in named.items()}
    ahead = charts.by_name({name: charts.relative(run.nav()) for name, run in named.items()})
    drawn = [Plot(tr("NAV after costs"), charts.by_name(navs)), Plot(tr("NAV relative to the universe"), ahead, True)]
    yield chart(charts.lines(drawn, 1, 1.8), "nav.parquet")
    yield block("heading", tr("Paired tests, on the same days"))
    yield gaps_table(gaps)
    yield block("note", sentences(gaps_note(), verdict_note()))
    yield from _models(named)
    yield from _inputs(named, settings)


def _days(run: StoredRun) -> tuple[object, object]:
    return run.nav()["date"][1], run.nav()["date"][-1]


def _figures(run: StoredRun) -> dict[str, Any]:
    low, high = run.figures["intervals"]["annual_excess"]
    return run.figures | {"rank_ic": run.metrics["models"][run.model]["rank_ic"], "low": low, "high": high}


def _seed_spread(headlines: list[dict[str, Any]]) -> Iterator[Block]:
    values = {key: np.array([row[key] for row in headlines], float) for key in SHOWN}
    measures: dict[str, Any] = {tr("Lowest"): np.min, tr("Mean"): np.mean, tr("Highest"): np.max}
    rows = {name: {key: measure(column) for key, column in values.items()} for name, measure in measures.items()}
    yield block("heading", tr("The runs differ only in their seed"))
    yield figures("", SHOWN, rows)


def _models(named: Mapping[str, StoredRun]) -> Iterator[Block]:
    ics: dict[str, dict] = {}
    ratios: dict[str, dict] = {}
    for name, run in named.items():
        for model in run.models:
            ics.setdefault(model, dict.fromkeys(named))[name] = run.metrics["models"][model]["rank_ic"]
            for portfolio in (f"{model}/{allocator}" for allocator in run.allocators):
                row = ratios.setdefault(portfolio, dict.fromkeys(named))
                row[name] = run.metrics["portfolios"][portfolio]["information_ratio"]
    yield block("section", tr("Models"))
    yield block("heading", message("Rank IC"))
    yield from heat(tr("Model"), ics, three_places, most=10)
    yield block("heading", tr("IR after costs"))
    yield from heat(tr("Portfolio"), ratios, number, most=10)


def _inputs(named: Mapping[str, StoredRun], settings: dict[str, dict[str, str]]) -> Iterator[Block]:
    yield block("section", tr("Settings that differ"))
    rows = []
    for key, values in settings.items():
        for place, value in enumerate(dict.fromkeys(values.values())):
            rows.append([(key if not place else ""), listed(name for name in values if values[name] == value), value])
    head = [tr("Setting"), tr("In"), tr("Value")]
    yield table(head, rows, prose=True, labels=2) if rows else block("text", tr("The configs are the same."))
    found = [tr("{run}: {finding}", run=name, finding=text) for name, run in named.items() for text in run.findings]
    if found:
        yield block("section", tr("Data findings"))
        yield bullets(found)
    hashes = [
        [name, *(str(run.about.get(key, ""))[:16] for key in HASHES), run.about["versions"]["resgat"]]
        for name, run in named.items()
    ]
    yield block("section", tr("Versions and hashes"))
    yield table(["", *map(tr, HASHES.values()), "resgat"], hashes, prose=True)


def _differences(named: Mapping[str, StoredRun]) -> dict[str, dict[str, str]]:
    """Each setting that is not the same in all, by run."""
    flat = {name: {key: str(value) for key, value in result_settings(run.config)} for name, run in named.items()}
    keys = dict.fromkeys(key for config in flat.values() for key in config)
    values = {key: {name: config.get(key, tr("unset")) for name, config in flat.items()} for key in keys}
    return {key: found for key, found in values.items() if len(set(found.values())) > 1}
