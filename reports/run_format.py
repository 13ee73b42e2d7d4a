"""The format of a run folder, for whatever writes or reads one. Later releases only add tables, columns and keys."""

from collections.abc import Iterator, Mapping
from typing import Any, TypedDict

FORMAT = 1
MANIFEST, METRICS, CONFIG, REPORT = "run.json", "metrics.json", "config.toml", "report.pdf"
BACKTEST, STUDY, INTRADAY, MINING, SWEEP = "backtest", "factors", "intraday", "mine", "sweep"
"""The kinds of run, by the commands that write them."""


class Manifest(TypedDict, total=False):
    product: str
    format: int
    kind: str
    """A backtest's may be absent."""
    simulated: bool
    versions: dict[str, str]
    code_hash: str
    config_hash: str
    files: list[str]
    """In the order in which they are put in place: metrics.json comes last, and so marks a complete run."""
    # Backtests and studies
    statements: bool
    stocks: int
    first_date: str
    last_date: str
    data_hash: str
    notes: list[str]
    findings: list[dict[str, Any]]
    """The same notes, as `Note.stored` gives them."""
    # Backtests
    market: str
    index: str | None
    benchmark: str
    weighting: str
    """Of the benchmark: official, float_cap or equal."""
    trained_on: list[str]
    factors: int
    # Intraday runs
    symbol: str
    bars: int
    scale: float
    spans: dict[str, dict[str, Any]]


# Each is NAME.parquet, with these columns. docs/running.md and docs/report.md say what they mean.
BACKTEST_TABLES = {
    "scores": "date symbol model score",
    "weights": "date portfolio symbol weight",
    "nav": "date portfolio nav universe benchmark",
    "ic": "date model ic rank_ic",
    "deciles": "date model decile gross net",
    "decay": "model horizon lag rank_ic",
    "folds": "train_start train_end valid_start valid_end test_start test_end",
    "tuning": "model settings rank_ic annual_excess chosen",
    "ensemble": "date model weight",
    "fills": "date portfolio symbol shares price fees",
    "blocked": "date portfolio symbol ordered filled reason",
    "events": "date portfolio symbol event shares_before shares_after amount",
    "holdings": "date portfolio symbol shares value",
    "cash": "date portfolio cash value",
    "periods": "period portfolio days return universe excess volatility sharpe max_drawdown information_ratio turnover",
    "drawdowns": "portfolio peak trough recovery depth",
    "positions": "date portfolio symbol name industry weight universe_weight score_percentile cumulative_weight",
    "exposures": "date portfolio kind name exposure contribution",
    "importance": "model factor share direction linear_fit",
    "contributions": "date symbol factor value contribution model",
    "seeds": "model seed rank_ic",
    "branches": "date model shared_ic own_ic shared_share",
    "attention": "model industry source weight even stocks",
    "rl_learning": "model fold update train_reward valid_gain valid_t seed",
    "rl_nav": "date model policy nav",
    # Worked out from those above
    "pairs": "model other rank_ic t rank_ic_interval annual interval",
    "decile_years": "model decile year gross net",
    "ic_years": "model year rank_ic days",
    "exposure_means": "kind name mean last annual",
    "branch_means": "model shared_ic own_ic shared_share",
    "capacity": "portfolio capital annual_return annual_excess information_ratio turnover",
}
TABLES = {
    BACKTEST: BACKTEST_TABLES,
    STUDY: {
        "factors": "factor flag coverage ic ic_t icir rank_ic rank_ic_t rank_icir spread turnover cluster "
        "unique net_ic net_ic_t return_added return_added_t",
        "factor_ic": "factor date ic rank_ic spread",
        "factor_decay": "factor horizon lag rank_ic",
        "factor_deciles": "factor decile excess",
        "factor_correlations": "factor other correlation",
    },
    MINING: {
        "finalists": "factor formula size turnover fitness search_ic holdout_ic holdout_t overall_t nearest likeness "
        "survived",
        "finalist_ic": "factor date span ic",
        "generations": "round generation tried best median",
    },
    SWEEP: {
        "variants": "variant settings annual_excess information_ratio annual_return max_drawdown turnover rank_ic "
        "p_value tied",
        "variant_nav": "variant date nav universe",
    },
    INTRADAY: {
        "prices": "datetime close next last",
        "positions": "method fee_bp seed datetime position profit",
        "learning": "method fee_bp seed steps validation_profit",
    },
}
NOT_IN_RESULTS = {
    "data",
    "cache",
    "cache_gb",
    "cluster",
    "memory_gb",
    "mining",
    "nightly",
    "report.language",
    "report.index_name",
}
"""Settings that change no figure. The data has its own hash, wherever it lies."""


def result_settings(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every other setting, by its dotted name."""
    for key, value in config.items():
        if prefix + key in NOT_IN_RESULTS:
            continue
        if isinstance(value, dict):
            yield from result_settings(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
