"""The panel that a config asks for, and what a reader of its results should know about it."""

from dataclasses import replace
from datetime import date

import numpy as np

from resgat.backtest.benchmarks import index_nav
from resgat.backtest.exchange import Exchange
from resgat.backtest.loop import thin_days
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.core.threads import in_threads
from resgat.data.checks import findings
from resgat.data.mandate import Panels, apply_mandate
from resgat.data.panel import Panel
from resgat.data.panel_building import build_panel
from resgat.data.reading import files_of, read_folder
from resgat.data.schema import MarketData
from resgat.data.sector_sample import draw_by_sector
from resgat.data.simulation.daily import simulate
from resgat.factors.engine import evaluate
from resgat.factors.features import may_be_absent, parse_for
from resgat.factors.formula_sets import formula_set
from resgat.factors.operators import INPUTS
from resgat.pipeline.cache import code_key, file_key, key_of
from resgat.pipeline.config.schema import Config
from resgat.pipeline.sizing import require_memory
from resgat.reports.run_format import Manifest

PANEL_MODULES = [
    f"resgat.data.{name}" for name in ("reading", "panel_building", "mandate", "simulation.daily", "sector_sample")
]


def data_key(config: Config) -> str:
    """What identifies the panel in the cache: the data, and the code that reads it."""
    return key_of(data_hash(config), code_key(*PANEL_MODULES))


def data_hash(config: Config) -> str:
    if config.data is None:
        source: object = config.simulation
    else:
        files = files_of(config.data)
        names = [file.relative_to(config.data.parent if file == config.data else config.data) for file in files]
        source = dict(zip(map(str, names), in_threads(file_key, files), strict=True))
    draw = [config.draw_sectors, config.split.train_start, config.seed] if config.draw_sectors else []
    return key_of(source, draw)


def load_panels(config: Config, until: date | None = None) -> Panels:
    """Every finding about the data is in the `notes` of the one for trading. Bars after `until` are left out."""
    if config.data is None:
        require_memory(config, config.simulation.days, config.simulation.stocks, _count_factors(config))
        data = simulate(config.simulation).data
    else:
        data = read_folder(config.data)
    if until and (first := data.bars["date"][0]) > until:
        raise InputError(f"The data begins on {first}, after {until}. Give a later last day.")
    data = data.until(until) if until else data
    if config.data:
        require_room(config, data)
    panel = build_panel(data)
    last = panel.dates[panel.member.any(axis=1)][-1]
    if last < panel.dates[-1]:  # Days without a universe would pass as days without risk.
        data = data.until(last.item())
        data.notes.append(Note("memberships_end", date=last))
        panel = build_panel(data)
    notes = findings(data, panel) if config.data else []
    if config.draw_sectors:
        panel = build_panel(draw_by_sector(data, config.draw_sectors, config.split.train_start, config.seed))
        notes.append(Note("stocks_drawn", seed=str(config.seed), symbols=", ".join(panel.symbols)))
    for name in sorted({*panel.extras, *panel.items} & set(INPUTS)):
        notes.append(Note("column_shadowed", name=name))
    return with_mandate(replace(panel, notes=notes), config)


def with_mandate(panel: Panel, config: Config) -> Panels:
    research, trading = apply_mandate(panel, config.universe)
    if config.universe.screen is None:
        return Panels(research, trading)
    screen, passed = parse_for(research, "universe.screen", config.universe.screen), np.empty(panel.close.shape, bool)
    evaluate(research, [screen], lambda _, values: np.not_equal(np.nan_to_num(values), 0, out=passed))
    assert trading.buyable is not None
    notes = list(trading.notes)
    if may_be_absent(screen, panel) and any(note.code.startswith("gaps_predict") for note in notes):
        notes.append(Note("screen_on_gaps"))
    return Panels(research, trading.with_members(trading.member, buyable=trading.buyable & passed, notes=notes))


def require_benchmark(trading: Panel, days: range) -> None:
    """Days without one would pass as days without risk."""
    assert trading.benchmark_weights is not None
    if len(empty := trading.dates[days][~trading.benchmark_weights[days].any(axis=1)]):
        raise InputError(
            f"The benchmark '{trading.benchmark_name}' has no stocks from {empty[0]} to {empty[-1]}. Import its lists "
            "for those days, or set split.test_start and test_end inside them."
        )


def require_room(config: Config, data: MarketData) -> None:
    require_memory(config, data.bars["date"].n_unique(), data.bars["symbol"].n_unique(), _count_factors(config))


def _count_factors(config: Config) -> int:
    factors = config.factors
    shipped = [
        len(formula_set(name)) * (len(factors.alpha_windows) if name == "alpha101" else 1) for name in factors.sets
    ]
    return sum(shipped) + len(factors.formulas) + len(factors.columns)


def describe(panel: Panel, config: Config, notes: list[Note]) -> Manifest:
    """What the manifest of a backtest or a study says of its data."""
    return {
        "simulated": config.data is None,
        "statements": bool(panel.items),
        "stocks": len(panel.symbols),
        "first_date": str(panel.dates[0]),
        "last_date": str(panel.dates[-1]),
        "notes": list(notes),
        "findings": [note.stored() for note in notes],
        "data_hash": data_hash(config),
    }


def trading_notes(exchange: Exchange) -> list[Note]:
    notes = []
    if exchange.market.limits and exchange.panel.is_st is None:
        notes.append(Note("no_st_flags"))
    if exchange.dates[0] < np.datetime64(since := exchange.market.sale_duty[0].since):
        notes.append(Note("early_stamp_duty", date=since))
    if np.isnan(index_nav(exchange)).any() and np.isfinite(exchange.panel.benchmark).any():
        notes.append(Note("index_too_short"))
    if len(thin := exchange.dates[thin_days(exchange)]):
        notes.append(Note("days_not_rebalanced", count=len(thin), date=thin[0]))
    return notes
