"""`resgat sweep`: the headline of every variant of a config, and which of them can be told from the best."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
from pydantic_core import to_json

from resgat.backtest import analysis, statistics
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.deciles import DECILES, deciles
from resgat.backtest.selection import Choice, choose
from resgat.core.errors import InputError
from resgat.core.notes import Note
from resgat.data.io.tables import write_for_excel
from resgat.data.mandate import Panels
from resgat.factors.features import formula_texts
from resgat.factors.statistics import daily_ic, known_mean
from resgat.models.catalogue import ENSEMBLE
from resgat.pipeline.backtest.stages import score
from resgat.pipeline.cache import Cache, key_of
from resgat.pipeline.config.loading import Data, Source, input_files
from resgat.pipeline.config.schema import Config
from resgat.pipeline.config.variants import Variant, Vary, variants_of
from resgat.pipeline.inputs import data_key, describe, load_panels, trading_notes
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import Finished, check_folder, new_folder, plain, staging, write_folder
from resgat.reports.render.formats import percent
from resgat.reports.research.sweep import TABLE, VERDICT, by_setting, write_report
from resgat.reports.run_format import SWEEP, Manifest
from resgat.reports.stored import Stored

PANEL_SETTINGS = {"data", "simulation", "universe", "draw_sectors"}


class Outcome(NamedTuple):
    figures: dict[str, Any]
    nav: pl.DataFrame
    notes: list[Note]
    manifest: Manifest


@dataclass(frozen=True, repr=False)
class Sweep(Finished):
    """Its `config` is the best variant's."""

    @property
    def variants(self) -> pl.DataFrame:
        """Best first, with a column for each setting that was varied."""
        return by_setting(self.tables["variants"])

    @property
    def verdict(self) -> dict[str, Any]:
        """`best`, `winner` (None unless it can be told from all others), `worth` and `luck`."""
        return Stored(self.folder).json(VERDICT)

    def summary(self) -> str:
        table, verdict = self.tables["variants"], self.verdict
        return (
            f"{table.height} variants, {table['tied'].sum() - 1} tied with the best, whose net excess of "
            f"{percent(table['annual_excess'][0])} a year is worth {percent(verdict['worth'])} after the choice"
        )


def sweep(
    config: Source = None,
    data: Data = None,
    out: str | Path | None = None,
    *,
    vary: Vary = (),
    overrides: Sequence[str] = (),
) -> Sweep:
    """Backtest the headline under every combination of some settings, and write one table and PDF.

    Args:
        config: A preset's name, a TOML file or a mapping.
        data: A data folder or frames, as `run` takes them. Without one, the simulated market.
        out: The folder to write. By default a new one under `runs/`.
        vary: The values of each setting, by its dotted name; or each as `--vary` takes it.
        overrides: Settings for all the variants, each as `--set` takes it.

    Example:
        sweep({"models": ["ridge"]}, "my_data", vary={"ridge.penalty": [0.1, 1], "seed": range(3)}).variants
    """
    variants = variants_of(config, data, overrides, vary)
    folder = None if out is None else check_folder(out, variants[0].config.scores, SWEEP)
    for variant in variants:
        formula_texts(variant.config.factors)  # Refuses a set that cannot be read.
    outcomes = [outcome for _, outcome in sorted(_outcomes(variants))]
    with stage("Tests"):
        choice = choose([outcome.nav for outcome in outcomes])
    if not choice.dates:
        raise InputError("The variants have no tested day in common, and so cannot be compared. Overlap their tests.")

    best = variants[choice.best].config
    tables, notes = _tables(variants, outcomes, choice), list({n.code: n for o in outcomes for n in o.notes}.values())
    manifest = outcomes[choice.best].manifest | {"notes": list(notes), "findings": [note.stored() for note in notes]}
    verdict = choice.stored() | {"varied": list(variants[0].settings)}
    verdict |= {key: [outcome.figures[key] for outcome in outcomes] for key in ("exposure", "untradable")}
    done = Sweep(folder or new_folder(), best, tables)
    with stage("Report"), staging(done.folder) as draft:
        (draft / f"{VERDICT}.json").write_bytes(to_json(plain(verdict), indent=2))
        write_for_excel(by_setting(tables["variants"]), draft / TABLE)
        write_folder(draft, best, tables, manifest | {"kind": SWEEP})
        write_report(draft)
    return done


def _outcomes(variants: list[Variant]) -> Iterator[tuple[int, Outcome]]:
    """With their positions. Those on the same panel come together, so that it is read once."""
    inputs, done = [path for variant in variants for path in input_files(variant.config)], 0
    groups: dict[str, list[int]] = {}
    for position, (_, config) in enumerate(variants):
        draw = [config.seed, config.split.train_start] if config.draw_sectors else None
        groups.setdefault(key_of(config.model_dump(include=PANEL_SETTINGS), draw), []).append(position)
    for positions in groups.values():
        with stage("Data"):
            panels = load_panels(first := variants[positions[0]].config)
        key, manifest = data_key(first), describe(panels.trading, first, [])
        for note in panels.trading.notes:
            say(note)
        for position in positions:
            settings, config = variants[position]
            say(f"Variant {(done := done + 1)}/{len(variants)}: " + ", ".join(map("=".join, settings.items())))
            yield position, _headline(panels, config, key, cache := Cache(config.cache), manifest)
            cache.prune(config.cache_gb, inputs)
        del panels


def _headline(panels: Panels, config: Config, key: str, cache: Cache, manifest: Manifest) -> Outcome:
    """What `resgat backtest` would give for it, with no other model trained and no other portfolio traded."""
    model, allocator = config.headline_model, config.headline_allocator
    if not config.scores:
        config = config.model_copy(update={"models": [model, *config.members] if model == ENSEMBLE else [model]})
    allocations = score(panels, config, key, cache, {})[0]
    exchange, scored = allocations.exchange, allocations.scored
    if allocator in DECILES:
        portfolio = deciles(exchange, scored.scores[model])[DECILES.index(allocator)]
    else:
        portfolio = allocations.of(model, allocator).portfolio
    figures = analysis.summary(portfolio, universe := universe_returns(exchange))
    figures["rank_ic"] = known_mean(daily_ic(scored.scores[model], scored.returns)[1])
    ignores_limits = bool(exchange.market.limits) and not config.trading.price_limits
    figures["untradable"] = config.trading.fill == "same_close" or ignores_limits
    nav = pl.DataFrame({"date": exchange.dates, "nav": portfolio.nav, "universe": statistics.compound(universe)})
    return Outcome(figures, nav, panels.trading.notes + scored.notes + trading_notes(exchange), manifest)


def _tables(variants: list[Variant], outcomes: list[Outcome], choice: Choice) -> dict[str, pl.DataFrame]:
    shown = ["information_ratio", "annual_return", "max_drawdown", "turnover", "rank_ic"]
    table = pl.DataFrame(
        {
            "variant": range(1, len(variants) + 1),
            "settings": [json.dumps(variant.settings, ensure_ascii=False) for variant in variants],
            "annual_excess": choice.annual_excess,
            **{key: [outcome.figures[key] for outcome in outcomes] for key in shown},
            "p_value": choice.p_values,
            "tied": choice.tied,
        }
    )
    navs = [outcome.nav.select(pl.lit(n, pl.Int64).alias("variant"), pl.all()) for n, outcome in enumerate(outcomes, 1)]
    table = table.fill_nan(None).sort("annual_excess", descending=True, nulls_last=True, maintain_order=True)
    return {"variants": table, "variant_nav": pl.concat(navs)}
