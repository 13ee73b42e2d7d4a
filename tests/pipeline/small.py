"""A config that takes the whole path in seconds."""

from datetime import date

from resgat.pipeline import run
from resgat.pipeline.config.loading import _merge

FORMULAS = {
    "reversal": "smooth(returns, 10)",
    "surge": "log(volume / adv20)",
    "against_sector": "indneutralize(rank(correlation(close, volume, 6)), IndClass.sector)",
}
SMALL = {
    "models": ["ridge"],
    "allocators": ["top"],
    "simulation": {"stocks": 40, "days": 330, "seed": 1},
    "factors": {"sets": [], "formulas": FORMULAS},
    "label": {"horizons": [5, 3, 10]},
    "split": {"test_start": date(2016, 12, 1), "retrain_months": 2},
    "network": {"epochs": 1, "seeds": 2, "batch_days": 4},
    "lightgbm": {"rounds": 10},
    "xgboost": {"rounds": 10},
    "rl": {"updates": 4, "checkpoints": 2, "min_days": 40, "retrain_months": 2, "rollout_days": 8},
    "sklearn": {"max_rows": 300},
}


def small_run(data=None, out=None, predictors=None, **changes):
    return run(_merge(SMALL, changes), data, out, predictors=predictors)
