"""Run the `rl` allocator for one model: gather what it may learn from, and keep the record of its training."""

import json
from pathlib import Path

import numpy as np
from scipy import sparse

from resgat.allocation.catalogue import ALLOCATORS
from resgat.allocation.rl.state import Experience, asset_features
from resgat.backtest.benchmarks import universe_returns
from resgat.backtest.loop import standing_targets, trade
from resgat.backtest.portfolio import Portfolio
from resgat.backtest.tape import Venue, open_venue
from resgat.data.panel import Panel
from resgat.pipeline.config import Config


def earlier_portfolio(panel: Panel, days: range, scores: np.ndarray, config: Config) -> Portfolio:
    """The starting rule's, over days before the test."""
    venue, rule = open_venue(panel, days, config.trading, config.costs), config.rl.start
    return trade(venue, scores, ALLOCATORS[rule](venue, getattr(config, rule)))


def experience_of(venue: Venue, scores: np.ndarray, start: np.ndarray, due: np.ndarray, config: Config) -> Experience:
    """The arrays end with the venue's last day, and may begin before its first."""
    panel, days = venue.panel, range(venue.days.stop - len(scores), venue.days.stop)
    whole = open_venue(panel, days, config.trading, config.costs)._replace(terms=venue.terms)
    features, universe = asset_features(panel, days, scores, config.rl.features), universe_returns(whole)
    return Experience(whole, features, start, ~np.isnan(scores), panel.peers[days], due, np.append(universe, 0.0))


def write_rl(
    start: Portfolio, scores: np.ndarray, earlier: np.ndarray, config: Config, seed: int, folder: Path
) -> None:
    """`start` is the starting rule's portfolio over the test, and `earlier` the out-of-sample scores before it."""
    import safetensors.torch

    from resgat.allocation.rl.allocator import Reinforcement

    settings, test = config.rl, start.venue.with_terms(credit=config.rl.leverage - 1)
    before = range(test.days.start - len(earlier), test.days.start)
    parts = [earlier_portfolio(test.panel, before, earlier, config), start] if before else [start]
    due = np.concatenate([part.due for part in parts])
    targets = standing_targets(sparse.vstack([part.targets for part in parts]).toarray(), due)
    experience = experience_of(test, np.concatenate([earlier, scores]), targets, due, config)
    allocator = Reinforcement(experience, test.dates[1], settings, seed)
    sparse.save_npz(folder / "targets.npz", trade(test, scores, allocator).targets)
    (folder / "outcomes.json").write_text(json.dumps(allocator.outcomes))
    (folder / "curves.json").write_text(json.dumps(allocator.curves))
    (folder / "policies").mkdir()
    for date, policy in allocator.policies.items():
        safetensors.torch.save_file(policy.state_dict(), folder / "policies" / f"{date}.safetensors")
