"""The part of a config that the nightly job trades."""

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest.deciles import DECILES
from resgat.core.errors import InputError
from resgat.core.sources import source_digest
from resgat.factors.features import formula_texts
from resgat.models.catalogue import ENSEMBLE, find_model
from resgat.pipeline.backtest.portfolios import TRADING_MODULES
from resgat.pipeline.cache import file_key, key_of
from resgat.pipeline.config.schema import NO_MODEL, Config
from resgat.pipeline.engine.training import FEATURE_MODULE, LABEL_MODULE, OwnModels
from resgat.pipeline.inputs import PANEL_MODULES

# What the scores and targets depend on, besides the sections of the models and the allocator in use.
ALWAYS_USED = {"seed", "models", "allocators", "factors", "preprocess", "label", "split", "tuning", "trading", "costs"}
ALWAYS_USED |= {"universe"}


def headline_only(config: Config) -> Config:
    """The config cut down to the one portfolio that is traded."""
    model, allocator = config.headline_model, config.headline_allocator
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
    changes = {"models": models, "allocators": [allocator], "headline": None}
    return config.model_copy(update=changes | {"split": config.split.changed(test_end=None)})


def config_hash(config: Config, own: OwnModels) -> str:
    """Of every setting and formula that can change the targets. An allocator's further `seeds` only get reported."""
    allocators = config.with_bases(config.headline_allocator)
    sections = {name if name == ENSEMBLE else find_model(name).section for name in config.models if name not in own}
    used = ALWAYS_USED | set(filter(None, sections)) | set(allocators)
    settings = config.model_dump(include=used, exclude={name: {"seeds"} for name in allocators})
    edges = config.network.edges if "network" in sections else None
    return key_of(settings, formula_texts(config.factors), edges and file_key(edges))


def engine_hash(config: Config, own: OwnModels) -> str:
    """Of the code that can. Saved models must not be fed factors that other code has computed."""
    models = [find_model(name).module for name in config.models if name not in (*own, ENSEMBLE)]
    allocators = [ALLOCATORS[name].__module__ for name in config.with_bases(config.headline_allocator)]
    stages = [*PANEL_MODULES, FEATURE_MODULE, LABEL_MODULE, "resgat.models.ensemble", *TRADING_MODULES]
    return source_digest(*stages, *models, *allocators)[:32]
