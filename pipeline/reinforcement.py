"""Run the `rl` allocator for one model: gather what it may learn from, and keep the record of its training."""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import trade
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import open_venue
from resgat.pipeline.config import Config


def write_rl(
    start: Portfolio, scores: np.ndarray, earlier: np.ndarray, config: Config, seed: int, folder: Path
) -> None:
    """`start` is the starting rule's portfolio over the test, and `earlier` the out-of-sample scores before it."""
    import safetensors.torch

    from resgat.allocation.rl.allocator import Reinforcement
    from resgat.allocation.rl.state import Experience, asset_features

    settings, test = config.rl, start.venue.with_terms(credit=config.rl.leverage - 1)
    days = range(test.days.start - len(earlier), test.days.stop)
    whole = open_venue(test.panel, days, config.trading, config.costs)._replace(terms=test.terms)
    parts = [start]
    if len(earlier):
        before = open_venue(test.panel, days[: len(earlier)], config.trading, config.costs)
        parts.insert(0, trade(before, earlier, ALLOCATORS[settings.start](before, getattr(config, settings.start))))
    due = np.concatenate([part.due for part in parts])
    standing = np.maximum.accumulate(np.where(due, np.arange(len(due)), 0))
    all_scores = np.concatenate([earlier, scores])
    experience = Experience(
        whole,
        asset_features(test.panel, days, all_scores, settings.features),
        sparse.vstack([part.targets for part in parts]).toarray()[standing],
        ~np.isnan(all_scores),
        test.panel.peers[days.start : days.stop],
        due,
        np.append(universe_returns(whole), 0.0),
    )
    allocator = Reinforcement(experience, test.dates[1], settings, seed)
    sparse.save_npz(folder / "targets.npz", trade(test, scores, allocator).targets)
    (folder / "outcomes.json").write_text(json.dumps(allocator.outcomes))
    (folder / "curves.json").write_text(json.dumps(allocator.curves))
    (folder / "policies").mkdir()
    for date, policy in allocator.policies.items():
        safetensors.torch.save_file(policy.state_dict(), folder / "policies" / f"{date}.safetensors")
