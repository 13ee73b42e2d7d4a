"""The part of a config that the nightly job trades."""

from resgat.allocation.catalogue import RL
from resgat.backtest.deciles import DECILES
from resgat.data.errors import InputError
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.pipeline.cache import file_key, key_of
from resgat.pipeline.config import NO_MODEL, Config
from resgat.pipeline.scoring import OwnModels

# What the scores and targets depend on, besides the sections of the models and the allocator in use.
ALWAYS_USED = {"seed", "models", "allocators", "factors", "preprocess", "label", "split", "tuning", "trading", "costs"}


def headline_only(config: Config) -> Config:
    """The config cut down to the one portfolio that is traded."""
    model, _, allocator = config.headline_name.rpartition("/")
    problems = {
        "it needs real data. Give --data DIR": config.data is None,
        "it needs a model that it can train. Unset scores, and name one in models": config.scores or model == NO_MODEL,
        "a decile is no account. Name an allocator's portfolio as the headline": allocator in DECILES,
        "the close that makes the scores cannot be traded. Set trading.fill": config.trading.fill == "same_close",
        "draw_sectors is for studies. Put the stocks in members.csv": config.draw_sectors,
    }
    for problem, applies in problems.items():
        if applies:
            raise InputError(f"The nightly job cannot run this config: {problem}.")
    models = [model, *config.members] if model == ENSEMBLE else [model]
    rl = config.rl.changed(seeds=1) if allocator == RL else config.rl
    changes = {"models": models, "allocators": [allocator], "headline": None, "rl": rl}
    return config.model_copy(update=changes | {"split": config.split.changed(test_end=None)})


def fingerprint(config: Config, own: OwnModels) -> str:
    sections = {name if name == ENSEMBLE else find_model(name).section for name in config.models if name not in own}
    sections |= {*config.allocators, config.rl.start if RL in config.allocators else None}
    edges = config.network.edges if "network" in sections else None
    return key_of(config.model_dump(include=ALWAYS_USED | set(filter(None, sections))), edges and file_key(edges))
