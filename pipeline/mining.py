"""`resgat mine`: from bars to a set of new formulas and its PDF."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic_core import to_json
from threadpoolctl import threadpool_limits

from resgat.core.errors import InputError
from resgat.core.threads import cores, in_threads, share
from resgat.data.mandate import Panels
from resgat.data.panel import Panel
from resgat.factors.features import Features, feature_rows, formula_texts, panel_factors
from resgat.factors.formula_sets import FormulaSet, read_set
from resgat.factors.mining.fitness import Judge, Pool
from resgat.factors.mining.grammar import grammar, inputs_of
from resgat.factors.mining.holdout import joint_t, overall_bar, put_to_holdout
from resgat.factors.mining.search import Generation, Scores, Search, round_budgets
from resgat.factors.sample import Sample
from resgat.models.labels import training_labels
from resgat.pipeline.cache import Cache, array_key, code_key, key_of
from resgat.pipeline.config.loading import Data, Source, input_files, load_config
from resgat.pipeline.config.schema import Config
from resgat.pipeline.inputs import data_key, describe, load_panels
from resgat.pipeline.judging import days_to_choose_on, frictions, known_by
from resgat.pipeline.progress import say, stage, track
from resgat.pipeline.ray_cluster import RETRIES, joined
from resgat.pipeline.run_folder import Finished, check_folder, new_folder, staging, write_folder
from resgat.reports.research.mining import FACTS, FINALISTS, MINED, write_report
from resgat.reports.run_format import MINING

MIN_PERIODS, MIN_DAYS = 8, 40
"""Each of the search and the holdout needs so many holding periods, and so many days."""
BATCH = 50
"""Formulas that are evaluated together. More share more branches, but hold them in memory."""


@dataclass(frozen=True, repr=False)
class Mined(Finished):
    @property
    def file(self) -> Path:
        """The set, for `factors.sets`."""
        return self.folder / MINED

    @property
    def finalists(self) -> pl.DataFrame:
        return self.tables["finalists"]

    @property
    def formulas(self) -> dict[str, str]:
        """The survivors."""
        return dict(self.finalists.filter("survived").select("factor", "formula").rows())

    def summary(self) -> str:
        tried = self.tables["generations"]["tried"][-1]
        return f"{tried:,} formulas tried, {self.finalists.height} finalists, {len(self.formulas)} survived"


def mine(
    config: Source = None, data: Data = None, out: str | Path | None = None, *, overrides: Sequence[str] = ()
) -> Mined:
    """Search for formulas that add to a config's factors, and write those that survive a holdout as `mined.toml`.

    An interrupted search resumes from the cache, as does one with a larger budget.

    Args:
        config: A preset's name, a TOML file or a mapping. Its section `mining` steers the search.
        data: A data folder or frames, as `run` takes them. Without one, the simulated market.
        out: The folder to write. By default a new one under `runs/`.
        overrides: Settings, each as `--set` takes it.

    Example:
        mined = mine({"mining": {"end": "2019-12-31"}}, "my_data")
        run({"factors": {"sets": ["slow", mined.file]}, "split": {"test_start": "2020-01-01"}}, "my_data")
    """
    config = load_config(config, data, overrides)
    folder, cache = None if out is None else check_folder(out, config.scores, MINING), Cache(config.cache)
    if config.label.delay == 0:
        raise InputError("Mining would find returns that cannot be traded. Set label.delay to 1 or more.")
    for name in (MINED, FINALISTS):
        if folder and str((folder / name).resolve()) in config.factors.sets:
            raise InputError(f"{folder / name} is in factors.sets, and would be overwritten. Give another folder.")
    with stage("Data"):
        panels = load_panels(config, config.mining.end)
        manifest = describe(panels.research, config, panels.trading.notes) | {"kind": MINING}
        for note in panels.trading.notes:
            say(note)
        mining = Mining(panels, config)
    del panels
    with threadpool_limits(1, "blas"):  # The cores go to formulas, and results then ignore how many there are.
        search = mining.search(cache)
        with stage("Holdout"):
            tables, facts = mining.test(search)

    mined = Mined(folder or new_folder(), config, tables)
    manifest["config_hash"] = mining.settings_key
    with stage("Report"), staging(mined.folder) as draft:
        for name, formulas in {
            MINED: mined.formulas,
            FINALISTS: dict(mined.finalists["factor", "formula"].rows()),
        }.items():
            (draft / name).write_text(FormulaSet(formulas, facts["last_day"]).as_toml(facts["tried"]), "utf-8")
        (draft / f"{FACTS}.json").write_bytes(to_json(facts, indent=2, inf_nan_mode="null"))
        write_folder(draft, config, tables, manifest)
        write_report(draft)
    cache.prune(config.cache_gb, input_files(config))
    return mined


class Mining:
    """Its panel ends on the last day that mining may see."""

    def __init__(self, panels: Panels, config: Config) -> None:
        self.config, self.settings = config, config.mining
        self.horizon = config.mining.horizon or config.label.horizons[0]
        days, purge = days_to_choose_on(panels, config, None, config.mining.end), config.label.delay + self.horizon
        split = days.stop - round(len(days) * config.mining.holdout)
        self.searched, self.held_out = range(days.start, split - purge), range(split, days.stop - purge)
        if min(len(self.searched), len(self.held_out)) < (least := max(MIN_PERIODS * self.horizon, MIN_DAYS)):
            raise InputError(
                f"Mining has {len(self.searched)} days to search and {len(self.held_out)} to test on, and needs "
                f"{least} of each. Give more history, a later mining.end, or a shorter mining.horizon."
            )
        self.panel = panel = known_by(panels, days)
        uses_none = not (config.factors.sets or config.factors.formulas or config.factors.columns)
        self.factors = {} if uses_none else panel_factors(config.factors, panel)
        self.inputs = inputs_of(panel, config.mining.inputs, config.factors.columns)
        self.labels = _labels(panel, config, self.horizon)
        self.judged = frictions(panel, config).tradable & ~np.isnan(self.labels)
        used = config.model_dump(include={"seed", "mining", "label"}, exclude={"mining": {"budget"}})
        self.settings_key = key_of(used, formula_texts(config.factors), repr(days))

    def search(self, cache: Cache) -> Search:
        panel, config = self.panel, self.config
        level = next((level for level, codes in panel.groups.items() if codes[self.searched].any()), None)
        with stage("Factors in use"):
            pool, judge = self._pool(self.searched)
        stocks = np.flatnonzero(panel.in_universe[: self.searched.stop].any(axis=0))
        drawn = np.sort(np.random.default_rng(config.seed).permutation(stocks)[: self.settings.stocks])
        language = grammar(self.inputs, level, "industry" in config.label.neutralise)
        search = Search(language, pool, judge, drawn, config.seed)
        masks = [array_key(each) for each in (self.judged, self.labels, panel.member)]
        key = key_of(data_key(config), masks, self.settings_key, code_key("resgat.factors.mining.search"))

        def remembered(unexplained: np.ndarray, formulas: Sequence[str]) -> np.ndarray:
            """Breeding is seeded, so a search resumes by going through its generations again, with their scores."""
            entry = cache.entry(
                "generation",
                key_of(key, [each.formula for each in search.finalists], formulas),
                lambda folder: np.save(folder / "scores.npy", scores(unexplained, formulas)),
            )
            return np.load(entry / "scores.npy")

        with _workers(search.quick_judge, config.cluster) as scores:
            for number, budget in track("Rounds", list(enumerate(round_budgets(self.settings.budget), 1))):
                search.run_round(number, budget, remembered)
        return search

    def test(self, search: Search) -> tuple[dict[str, pl.DataFrame], dict[str, Any]]:
        """The folder's tables, and what its report says of the search."""
        del search.pool  # Makes room for the holdout's.
        dates, (pool, judge) = self.panel.dates, self._pool(self.held_out, room=2)
        tables = put_to_holdout(search.finalists, search.tried, search.judge.sample, pool, judge, list(self.factors))
        tables["generations"] = pl.DataFrame(search.generations, Generation._fields, orient="row")
        # What was mined net of an earlier set has, through it, seen that set's days too.
        seen = [dates[-1].item(), *filter(None, (read_set(name).last_day for name in self.config.factors.sets))]
        facts = {"last_day": max(seen), "tried": search.tried, "horizon": self.horizon, "factors": len(self.factors)}
        facts |= {"inputs": list(self.inputs), "stocks": len(search.drawn)}
        facts |= {"search": dates[[self.searched.start, self.searched[-1]]].tolist()}
        facts |= {"holdout": dates[[self.held_out.start, -1]].tolist()}
        return tables, facts | {
            "bar": overall_bar(search.tried),
            "joint_t": joint_t(tables["finalist_ic"], pool.sample),
        }

    def _pool(self, days: range, room: int = 1) -> tuple[Pool, Judge]:
        sample = Sample(self.judged, days, self.horizon, room=room)
        if np.count_nonzero(sample.counts > 2) < MIN_PERIODS * sample.lag:
            first, last = self.panel.dates[[days.start, days[-1]]]
            raise InputError(f"Too few stocks may be bought from {first} to {last} to mine on. Check [universe].")
        pool = Pool(self.panel, sample, list(self.factors.values()), self.labels, self.config.label.neutralise)
        return pool, Judge(self.panel, sample, self.settings)


def _labels(panel: Panel, config: Config, horizon: int) -> np.ndarray:
    """`[day, stock]`: what the models would learn from, over this one horizon."""
    day, stock = feature_rows(panel, range(len(panel.dates)))
    rows = Features([], np.empty((len(day), 0), np.float32), day, stock, np.ones(len(day), bool))
    labels = np.full(panel.close.shape, np.nan, np.float32)
    labels[day, stock] = training_labels(panel, rows, config.resolved_label.changed(horizons=[horizon]))
    return labels


@contextmanager
def _workers(judge: Judge, cluster: str | None) -> Iterator[Scores]:
    """Scores formulas in batches, on this machine's cores or on Ray's. Both give the same."""
    if cluster is None:
        yield partial(
            _in_batches, lambda unexplained, batches: in_threads(partial(judge, unexplained), batches), cores()
        )
        return
    with joined(cluster) as ray:
        shared, remote = ray.put(judge), ray.remote(num_cpus=1, max_retries=RETRIES)(_on_one_core)

        def on_ray(unexplained: np.ndarray, batches: list[list[str]]) -> list[np.ndarray]:
            target = ray.put(unexplained)
            try:
                return ray.get([remote.remote(shared, target, batch) for batch in batches])
            except ray.exceptions.RayError as error:
                raise InputError(f"cluster: mining failed ({error}). Run again: the search resumes.") from None

        yield partial(_in_batches, on_ray, int(ray.cluster_resources().get("CPU", 1)))


def _in_batches(score: Any, workers: int, unexplained: np.ndarray, formulas: Sequence[str]) -> np.ndarray:
    order = np.argsort(formulas)  # Relatives then lie together.
    count = min(-(-len(order) // (BATCH * workers)) * workers, len(order))
    scores = np.empty((len(order), 2))
    scores[order] = np.concatenate(
        score(unexplained, [[formulas[n] for n in part] for part in np.array_split(order, count)])
    )
    return scores


def _on_one_core(judge: Judge, unexplained: np.ndarray, formulas: list[str]) -> np.ndarray:
    share.set(1)
    return judge(unexplained, formulas)
