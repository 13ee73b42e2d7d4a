"""`resgat intraday`: train each method on one instrument's minutes, and trade the test span."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
import polars as pl
from pydantic import Field, field_validator, model_validator
from pydantic_core import to_json
from threadpoolctl import threadpool_limits

from resgat.allocation.intraday.environment import Fee, account
from resgat.allocation.intraday.kalman import kalman_positions
from resgat.allocation.intraday.performance import performance, t_statistic
from resgat.allocation.intraday.settings import AgentSettings, SpanSettings
from resgat.allocation.intraday.spans import Spans, split
from resgat.allocation.intraday.training import Trained, train
from resgat.data.errors import InputError
from resgat.data.minutes import read_minutes
from resgat.data.settings import Settings
from resgat.data.simulated_minutes import MinuteSimulation, simulate_minutes
from resgat.data.threads import in_threads
from resgat.pipeline.cache import versions
from resgat.pipeline.loading import Source, load_settings
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import check_folder, new_folder, plain, staging, write_folder
from resgat.reports.intraday import write_intraday_report
from resgat.reports.settings import Language
from resgat.reports.stored import INTRADAY

KEY = {"method": pl.String, "fee_bp": pl.Float64, "seed": pl.Int64}
SYMBOLS_LISTED = 20


class IntradayReport(Settings):
    language: Language = "en"


class IntradayConfig(Settings):
    data: Path | None = None
    """A file of minute bars. Without one, simulated minutes."""
    symbol: str | None = None
    """The instrument to trade, if the file has several."""
    seed: int = Field(0, ge=0, lt=2**31)
    seeds: int = Field(3, ge=1, le=100)
    """Independent runs of each method, from `seed` upwards. All are reported."""
    methods: list[Literal["ddpg_lstm", "ddpg", "dqn"]] = Field(["ddpg_lstm", "ddpg", "dqn"], min_length=1)
    """The first is the headline. Buy-and-hold is always beside them."""
    ablations: list[Literal["no_memory", "unpriced_fee"]] = ["no_memory", "unpriced_fee"]
    """DDPG-LSTM with its cell cleared every minute, and trained on a fee that is not multiplied by the price."""
    fees_bp: list[Annotated[float, Field(ge=0, le=100)]] = Field([2.0, 1.0], min_length=1)
    """Of the price, on closing a position. Each method is trained at each fee, and the ablations at the first."""

    spans: SpanSettings = SpanSettings()
    agent: AgentSettings = AgentSettings()
    simulation: MinuteSimulation = MinuteSimulation()
    report: IntradayReport = IntradayReport()

    @field_validator("symbol", mode="before")
    @classmethod
    def _digits_are_text(cls, symbol: Any) -> Any:
        return str(symbol) if isinstance(symbol, int) else symbol

    @model_validator(mode="after")
    def _each_once(self) -> "IntradayConfig":
        for name in ("methods", "ablations", "fees_bp"):
            if len(set(values := getattr(self, name))) < len(values):
                raise ValueError(f"{name} holds a value twice. Remove one.")
        return self


@dataclass(frozen=True)
class IntradayRun:
    folder: Path
    config: IntradayConfig
    metrics: dict[str, Any]
    tables: dict[str, pl.DataFrame]
    """Every table of the folder, by its name there."""


class Entry(NamedTuple):
    method: str
    fee_bp: float
    seed: int | None = None
    """None for a rule, which learns nothing."""

    @property
    def fee(self) -> Fee:
        return Fee(self.fee_bp / 1e4)


def run_intraday(
    config: Source = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
) -> IntradayRun:
    """Run the comparison and write its folder. `config` is a TOML file or a mapping; `overrides` are as `--set`."""
    config = load_settings(IntradayConfig, config, data, overrides)
    folder = None if out is None else check_folder(out, config.data, INTRADAY)
    bars = _instrument(config)
    try:
        spans = split(bars, config.spans)
    except InputError as error:
        raise InputError(f"{config.data or 'The simulation'}: {error}") from error

    trained = _train_all(spans, config)
    positions = {entry: result.trader.positions(spans.test) for entry, result in trained.items()}
    for fee_bp in config.fees_bp:
        positions[Entry("buy_and_hold", fee_bp)] = np.ones(len(spans.test.price), np.int64)
        if config.data is None:
            entry = Entry("kalman", fee_bp)
            positions[entry] = kalman_positions(bars, spans.test, config.simulation, config.spans, entry.fee.rate)
    metrics, tables = _evaluate(bars, spans, positions, trained)

    run = IntradayRun(folder or new_folder(), config, plain(metrics), tables)
    with stage("Report"), staging(run.folder) as draft:
        _write(draft, run, _about(bars, spans, config), trained)
        write_intraday_report(draft)
    return run


def _instrument(config: IntradayConfig) -> pl.DataFrame:
    if config.data is None:
        return simulate_minutes(config.simulation)
    if not config.data.is_file():
        raise InputError(f"{config.data} is not a file. Give one CSV or Parquet file of minute bars.")
    bars = read_minutes(config.data)
    symbols = bars["symbol"].unique().sort().to_list()
    if config.symbol in symbols:
        return bars.filter(symbol=config.symbol)
    if config.symbol is None and len(symbols) <= 1:
        return bars
    held = ", ".join(symbols[:SYMBOLS_LISTED]) + ", ..." * (len(symbols) > SYMBOLS_LISTED)
    lacks = "" if config.symbol is None else f", and not '{config.symbol}'"
    raise InputError(f"{config.data} holds {held or 'no bars'}{lacks}. Name one instrument with --set symbol=NAME.")


def _train_all(spans: Spans, config: IntradayConfig) -> dict[Entry, Trained]:
    entries = [
        Entry(method, fee_bp, seed)
        for fee_bp in config.fees_bp
        for method in [*config.methods, *(config.ablations if fee_bp == config.fees_bp[0] else [])]
        for seed in range(config.seed, config.seed + config.seeds)
    ]

    def one(entry: Entry) -> Trained:
        result = train(entry.method, spans.train, spans.validation, entry.fee.rate, config.agent, entry.seed or 0)
        place = f"{entries.index(entry) + 1}/{len(entries)}"
        say(f"Trained {place}: {entry.method} at {entry.fee_bp:g} bp, seed {entry.seed}")
        return result

    say(f"Training {len(entries)} agents on {len(spans.train.price):,} minutes")
    with threadpool_limits(1, "blas"):  # The agents run side by side, and one's matrices are too small to share out.
        return dict(zip(entries, in_threads(one, entries), strict=True))


def _evaluate(
    bars: pl.DataFrame, spans: Spans, positions: dict[Entry, np.ndarray], trained: dict[Entry, Trained]
) -> tuple[dict[str, Any], dict[str, pl.DataFrame]]:
    test, times = spans.test, bars["datetime"].gather(spans.test.bar)
    days = np.unique(bars["datetime"].gather(test.bar + 1).dt.date().to_numpy(), return_inverse=True)[1]
    profits = {entry: account(test, entry.fee, held)[0] for entry, held in positions.items()}
    figures = {entry: performance(test, entry.fee, held, days) for entry, held in positions.items()}

    means = []
    for method, fee_bp in dict.fromkeys(entry[:2] for entry in positions):
        seeds = [entry for entry in positions if entry[:2] == (method, fee_bp)]
        mean = {name: np.mean([figures[entry][name] for entry in seeds]) for name in figures[seeds[0]]}
        ends = [figures[entry]["end_profit"] for entry in seeds]
        extremes = {"lowest": min(ends), "highest": max(ends)}
        # Seeds share one price series, so they are no independent evidence: t is that of their average.
        pooled = t_statistic(np.mean([profits[entry] for entry in seeds], axis=0), days)
        means.append({"method": method, "fee_bp": fee_bp} | mean | {"t": pooled} | extremes)
    chosen = {entry: {"checkpoint": result.steps} for entry, result in trained.items()}
    each = [entry._asdict() | row | chosen.get(entry, {}) for entry, row in figures.items()]

    def keyed(entry: Entry, **columns: Any) -> pl.DataFrame:
        key = [pl.lit(value, kind).alias(name) for value, (name, kind) in zip(entry, KEY.items(), strict=True)]
        return pl.DataFrame(columns).select(*key, pl.all())

    tables = {
        "prices": pl.DataFrame({"datetime": times, "close": test.price, "next": test.next_price, "last": test.last}),
        "positions": pl.concat(
            keyed(entry, datetime=times, position=held.astype(np.int8), profit=profits[entry])
            for entry, held in positions.items()
        ),
        "learning": pl.concat(
            keyed(entry, steps=list(result.validation), validation_profit=list(result.validation.values()))
            for entry, result in trained.items()
        ),
    }
    return {"means": means, "seeds": each}, tables


def _about(bars: pl.DataFrame, spans: Spans, config: IntradayConfig) -> dict[str, Any]:
    described = {}
    for name, span in spans._asdict().items():
        times = bars["datetime"].gather(span.bar)
        ends = {"first": f"{times[0]:%Y-%m-%d %H:%M}", "last": f"{times[-1]:%Y-%m-%d %H:%M}"}
        described[name] = ends | {"minutes": len(times), "days": times.dt.date().n_unique()}
    facts = {"simulated": config.data is None, "symbol": bars["symbol"][0], "bars": len(bars)}
    return facts | {"scale": spans.train.scale, "spans": described, "versions": versions()}


def _write(folder: Path, run: IntradayRun, about: dict[str, Any], trained: dict[Entry, Trained]) -> None:
    (folder / "metrics.json").write_bytes(to_json(run.metrics, indent=2))
    (folder / "models").mkdir()
    for (method, fee_bp, seed), result in trained.items():
        result.trader.save(folder / "models" / f"{method}-{fee_bp:g}bp-{seed}.safetensors")
    write_folder(folder, run.config, run.tables, {"kind": INTRADAY} | about)
