"""The `rl` allocator: it walks forward, and learns only from days that had ended when it trains."""

from typing import Any

import numpy as np

from resgat.allocation.rl.policy import Policy
from resgat.allocation.rl.settings import RLSettings
from resgat.allocation.rl.state import Experience
from resgat.allocation.rl.training import fit
from resgat.backtest.loop import Account, Allocator

VALID_SHARE = 0.25


class Reinforcement(Allocator):
    """`experience` runs from the first out-of-sample score to the end of the test. `curves` records each fold."""

    def __init__(self, experience: Experience, first_fill: np.datetime64, settings: RLSettings, seed: int) -> None:
        self.experience, self.settings, self.seed = experience, settings, seed
        self.first_month = first_fill.astype("datetime64[M]")
        self.fold = -1
        self.policy: Policy | None = None
        self.policies: dict[str, Policy] = {}
        self.curves: list[dict[str, Any]] = []
        self.counts = {"folds": 0, "left_start": 0}

    @property
    def outcomes(self) -> dict[str, int]:
        return self.counts

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        experience, today = self.experience, day - self.experience.venue.days.start
        months = (experience.venue.dates[today].astype("datetime64[M]") - self.first_month).astype(int)
        if (fold := max(months, 0) // self.settings.retrain_months) != self.fold:
            self.fold = fold
            self._retrain(today)
        if self.policy is None or not account.shares.any():  # A policy has only ever learnt from an invested account.
            return experience.start[today]
        stocks = np.flatnonzero(account.member)
        seen = experience.observe(np.array(today), account.weights, self.settings.lookback)
        targets = np.zeros(len(scores))
        targets[stocks] = self.policy.act({name: values[stocks] for name, values in seen.items()})
        return targets

    def _retrain(self, today: int) -> None:
        experience, settings, date = self.experience, self.settings, str(self.experience.venue.dates[today])
        first = max(today - settings.window_days, 0)
        self.counts["folds"] += 1
        self.policy = None
        if experience.scored[first:today].any(axis=1).sum() < settings.min_days:
            return
        border = today - int(VALID_SHARE * (today - first))
        train, valid = (
            experience.part(days, np.flatnonzero(experience.venue.tape.member[days].any(axis=0)))
            for days in (slice(first, border + 1), slice(border, today + 1))
        )
        self.policy, curve = fit(train, valid, settings, self.seed)
        self.curves += [{"fold": date} | checkpoint._asdict() for checkpoint in curve]
        if self.policy:
            self.counts["left_start"] += 1
            self.policies[date] = self.policy
