"""The backtest's own account, carried on over the new days. Its targets are what is issued."""

from collections.abc import Collection
from pathlib import Path

import numpy as np

from resgat.allocation.catalogue import ALLOCATORS, RL
from resgat.backtest.loop import Allocator, carry_on, periods_of, rebalance_days, standing_targets
from resgat.backtest.tape import Venue, open_venue
from resgat.data.state import restore_state, save_state
from resgat.pipeline.config import Config
from resgat.pipeline.nightly.signals import SCORE, START, Signals
from resgat.pipeline.nightly.state import State
from resgat.pipeline.reinforcement import earlier_portfolio, experience_of

POLICY = "_policy"


class Strategy:
    def __init__(self, config: Config, signals: Signals, state: State, scratch: Path) -> None:
        self.config, self.signals, self.state, self.scratch = config, signals, state, scratch
        self.resumed = bool(state.last)
        """If so, the venue begins with the last close, whose orders are already sent."""
        days = range(signals.days.start - self.resumed, signals.days.stop)
        self.venue = open_venue(signals.panel, days, config.trading, config.costs)
        self.scores = signals.of(SCORE, days)

    def run(self, refused: Collection[int]) -> tuple[np.ndarray, np.ndarray]:
        """The standing targets after each new close, and whether it was a rebalance, as no `refused` day is."""
        config, values, venue = self.config, self.state.values, self.venue
        periods = periods_of(venue, self.signals.elapsed - self.resumed)
        usable = np.where(np.isin(venue.days, list(refused))[:, None], np.nan, self.scores)
        due = rebalance_days(venue, usable, periods) & (periods != values.get("period"))
        due[: self.resumed] = False
        values["period"] = int(periods[due][-1]) if due.any() else values.get("period")
        rule = config.rl.start if RL in config.allocators else config.allocators[0]
        allocator = ALLOCATORS[rule](venue, getattr(config, rule))
        if allocator.state and self.resumed:
            restore_state(allocator.state, venue.panel.symbols, self.state.saved["_rule"] / "state.npz")
        targets = self._turns("rule", venue, allocator, due)
        if allocator.state:
            self.state.saved["_rule"] = self.scratch / "_rule"
            self.state.saved["_rule"].mkdir()
            save_state(allocator.state, venue.panel.symbols, self.state.saved["_rule"] / "state.npz")
        if RL in config.allocators:
            self.signals.of(START)[:] = targets
            targets = self._reinforced(due)
        return targets, due[self.resumed :]

    def _turns(self, name: str, venue: Venue, allocator: Allocator, due: np.ndarray) -> np.ndarray:
        desk = self.state.desk(name, venue.panel, venue.terms.capital)
        before = desk.standing.copy()
        targets = carry_on(desk, venue, self.scores, due, allocator, self.resumed)
        self.state.keep_desk(name, desk, venue.panel)
        return standing_targets(targets, due, before)[self.resumed :]

    def _reinforced(self, due: np.ndarray) -> np.ndarray:
        import safetensors.torch

        from resgat.allocation.rl.allocator import Reinforcement
        from resgat.allocation.rl.training import new_policy

        config, signals, state, panel = self.config, self.signals, self.state, self.venue.panel
        earlier = range(signals.span.start, signals.days.start)
        rebalanced = set(state.values.get("rebalanced", [])) | set(map(str, self.venue.dates[due]))
        if earlier and not self.resumed:
            before = earlier_portfolio(panel, earlier, signals.of(SCORE, earlier), config)
            signals.of(START, earlier)[:] = standing_targets(before.targets.toarray(), before.due)
            rebalanced |= set(map(str, before.venue.dates[before.due]))
        dates = panel.dates[signals.span].astype(str)
        venue = self.venue.with_terms(credit=config.rl.leverage - 1)
        start, all_due = np.nan_to_num(signals.history[START]), np.isin(dates, list(rebalanced))
        experience = experience_of(venue, signals.history[SCORE], start, all_due, config)
        allocator = Reinforcement(experience, np.datetime64(state.values["first_fill"]), config.rl, config.seed)
        allocator.fold = state.values.get("rl_fold", -1)
        if folder := state.saved.pop(POLICY, None):
            allocator.policy = new_policy(experience, config.rl, config.seed)
            allocator.policy.load_state_dict(safetensors.torch.load_file(folder / "policy.safetensors"))
        targets = self._turns(RL, venue, allocator, due)
        if allocator.policy:
            state.saved[POLICY] = self.scratch / POLICY
            state.saved[POLICY].mkdir()
            safetensors.torch.save_file(allocator.policy.state_dict(), state.saved[POLICY] / "policy.safetensors")
        state.values |= {"rl_fold": int(allocator.fold), "rebalanced": dates[all_due][-signals.memory :].tolist()}
        return targets
