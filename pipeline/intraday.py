"""`resgat intraday`: train each method on one instrument's minutes, and trade the test span."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import polars as pl
from pydantic import Field, field_validator, model_validator
from threadpoolctl import threadpool_limits

from resgat.allocation.intraday.kalman import kalman_positions
from resgat.allocation.intraday.results import Entry, evaluate
from resgat.allocation.intraday.settings import AgentSettings, SpanSettings
from resgat.allocation.intraday.spans import Spans, split
from resgat.allocation.intraday.training import Trained, train
from resgat.core.errors import InputError
from resgat.core.settings import Settings
from resgat.core.threads import in_threads
from resgat.data.minutes import read_minutes
from resgat.data.simulation.minutes import MinuteSimulation, simulate_minutes
from resgat.pipeline.config.loading import Source, load_settings
from resgat.pipeline.progress import say, stage
from resgat.pipeline.run_folder import check_folder, new_folder, plain, staging, write_folder
from resgat.reports.intraday.pages import write_intraday_report
from resgat.reports.run_format import INTRADAY, Manifest
from resgat.reports.settings import Language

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


def run_intraday(
    config: Source = None,
    data: str | Path | None = None,
    out: str | Path | None = None,
    *,
    overrides: Sequence[str] = (),
) -> IntradayRun:
    """Run the comparison and write its folder.

    Args:
        config: A TOML file or a mapping. By default the paper's settings.
        data: A file of minute bars. Without one, simulated minutes.
        out: The folder to write. By default a new one under `runs/`.
        overrides: Settings, each as `--set` takes it.

    Example:
        run_intraday({"seeds": 1}, "futures.csv", overrides=["symbol=IH"]).metrics["means"]
    """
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
    metrics, tables = evaluate(bars, spans, positions, trained)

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
    held = ", ".join(symbols[:SYMBOLS_LISTED]) + (", ..." if len(symbols) > SYMBOLS_LISTED else "")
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


def _about(bars: pl.DataFrame, spans: Spans, config: IntradayConfig) -> Manifest:
    described = {}
    for name, span in spans._asdict().items():
        times = bars["datetime"].gather(span.bar)
        ends = {"first": f"{times[0]:%Y-%m-%d %H:%M}", "last": f"{times[-1]:%Y-%m-%d %H:%M}"}
        described[name] = ends | {"minutes": len(times), "days": times.dt.date().n_unique()}
    facts: Manifest = {
        "kind": INTRADAY,
        "simulated": config.data is None,
        "symbol": bars["symbol"][0],
        "bars": len(bars),
    }
    return facts | {"scale": spans.train.scale, "spans": described}


def _write(folder: Path, run: IntradayRun, about: Manifest, trained: dict[Entry, Trained]) -> None:
    (folder / "models").mkdir()
    for (method, fee_bp, seed), result in trained.items():
        result.trader.save(folder / "models" / f"{method}-{fee_bp:g}bp-{seed}.safetensors")
    write_folder(folder, run.config, run.tables, about, run.metrics)
