"""Each day, the long-only portfolio with the best expected return net of active risk and trading cost."""

from collections import Counter, deque

import clarabel
import numpy as np
from pydantic import Field
from scipy import sparse

from resgat.allocation.risk import STYLES, Risk, estimate_risk
from resgat.backtest.benchmarks import universe_weights
from resgat.backtest.loop import Account
from resgat.backtest.tape import Venue
from resgat.data.arrays import centred_ranks
from resgat.data.settings import Settings

TRADING_DAYS = 250
SMALLEST_TRADE = 1e-4
"""As a weight. Smaller differences are the solver's noise."""
SOLVED = ("Solved", "AlmostSolved")


class OptimizerSettings(Settings):
    horizon: int = Field(10, ge=1, le=250)
    """Days over which return and risk are set against the cost of trading."""
    risk_aversion: float = Field(10.0, gt=0)
    cost_multiple: float = Field(1.0, ge=0)
    """On the cost of a round trip, which is charged half on each trade."""
    max_active_weight: float = Field(0.02, gt=0, le=1)
    """Above a stock's weight in the universe."""
    max_industry: float = Field(0.05, ge=0)
    """Active weight in any industry, either way."""
    max_style: float = Field(0.5, ge=0)
    """Active exposure to any style, in standard deviations."""
    max_tracking_error: float = Field(0.08, gt=0)
    """Predicted, a year."""
    max_turnover: float = Field(0.2, gt=0)
    """One way, at each rebalance. Putting cash to work does not count."""
    prior_ic: float = Field(0.05, ge=0, le=1)
    prior_days: int = Field(120, ge=1)
    """The scale of expected returns starts from `prior_ic`, which weighs as much as this many observed days."""


class Optimizer:
    """A day that no portfolio can satisfy is solved without the turnover bound, or else held. `outcomes` counts them."""

    def __init__(self, venue: Venue, settings: OptimizerSettings) -> None:
        self.venue, self.settings, self.universe = venue, settings, universe_weights(venue)
        self.returns = venue.panel.forward_returns(settings.horizon)
        self.waiting: deque[tuple[int, np.ndarray, np.ndarray]] = deque()
        self.slopes: list[float] = []
        self.outcomes = Counter(dict.fromkeys(["solved", "turnover_lifted", "held"], 0))

    def step(self, day: int, scores: np.ndarray, account: Account) -> np.ndarray:
        tape, terms, today = self.venue.tape, self.venue.terms, day - self.venue.days.start
        stocks = np.flatnonzero((self.universe[today] > 0) | (account.weights > 0))
        risk = estimate_risk(self.venue.panel, day, stocks)
        signal = np.nan_to_num(centred_ranks(scores[stocks])) * np.sqrt(12)
        self.waiting.append((day, stocks, signal))
        universe, held, halted = self.universe[today, stocks], account.weights[stocks], account.halted[stocks]
        ceiling = np.where(np.isnan(scores[stocks]), 0.0, universe + self.settings.max_active_weight)
        cost = terms.commission + terms.slippage + tape.transfer_fee[today] + tape.duty[today] / 2
        problem = _Problem(self._scale(day, risk) * signal, risk, universe, held, halted, ceiling, cost, self.settings)
        weights, outcome = problem.solve(self.settings.max_turnover), "solved"
        if weights is None:
            weights, outcome = problem.solve(1.0), "turnover_lifted"
        if weights is None:
            weights, outcome = held, "held"
        self.outcomes[outcome] += 1
        targets = np.zeros(len(scores))
        targets[stocks] = weights
        return targets * account.member

    def _scale(self, day: int, risk: Risk) -> float:
        """Return over the horizon for each unit of signal, from the scores whose returns are complete by today."""
        settings = self.settings
        while self.waiting[0][0] + 1 + settings.horizon <= day:
            then, stocks, signal = self.waiting.popleft()
            returns = self.returns[then, stocks]
            known = ~np.isnan(returns)
            if signal[known].any():
                self.slopes.append(
                    signal[known] @ (returns[known] - returns[known].mean()) / np.sum(signal[known] ** 2)
                )
        prior = settings.prior_ic * np.sqrt(risk.specific.mean() * settings.horizon)
        return max((prior * settings.prior_days + sum(self.slopes)) / (settings.prior_days + len(self.slopes)), 0.0)


class _Problem:
    """The variables are the weights that can change, the sales of those now held, and the active factor exposures."""

    def __init__(
        self,
        expected: np.ndarray,
        risk: Risk,
        universe: np.ndarray,
        held: np.ndarray,
        halted: np.ndarray,
        ceiling: np.ndarray,
        cost: float,
        settings: OptimizerSettings,
    ) -> None:
        self.free, self.held, self.settings = (ceiling > 0) & ~halted, held, settings
        self.fixed = np.where(halted, held, 0.0)
        free, factors = self.free, len(risk.covariance)
        owned = np.flatnonzero(held[free] > 0)
        sizes = np.count_nonzero(free), len(owned), factors
        pick = sparse.eye_array(sum(sizes), format="csr")
        weights, self.sales, exposures = pick[: sizes[0]], pick[sizes[0] : -factors], pick[-factors:]
        self.weights, offset = weights, self.fixed - universe
        self.forced_sales = held[~free & ~halted].sum()

        aversion = 2 * settings.risk_aversion * settings.horizon
        self.quadratic = aversion * sparse.block_diag(
            [sparse.diags_array(risk.specific[free]), sparse.csc_array((len(owned),) * 2), np.triu(risk.covariance)],
            format="csc",
        )
        # With the budget fixed, purchases follow from sales: a sale carries the cost of both.
        self.linear = np.concatenate(
            [
                aversion * risk.specific[free] * offset[free] - expected[free],
                np.full(len(owned), 2 * cost * settings.cost_multiple),
                np.zeros(factors),
            ]
        )
        self.equal = [
            (sparse.csr_array(np.ones((1, sizes[0]))) @ weights, [1 - self.fixed.sum()]),
            (exposures - sparse.csr_array(risk.exposures[free].T) @ weights, offset @ risk.exposures),
        ]
        bound = np.where(np.arange(factors) < len(STYLES), settings.max_style, settings.max_industry)
        self.at_most = [
            (-weights, np.zeros(sizes[0])),
            (weights, ceiling[free]),
            (-self.sales, np.zeros(len(owned))),
            (-weights[owned] - self.sales, -held[free][owned]),
            (exposures, bound),
            (-exposures, bound),
        ]
        values, vectors = np.linalg.eigh(risk.covariance)
        specific = np.sqrt(risk.specific)
        nothing = sparse.csr_array((1, sum(sizes)))
        self.cone = [
            (nothing, [settings.max_tracking_error / np.sqrt(TRADING_DAYS)]),
            (-sparse.csr_array((vectors * np.sqrt(values.clip(0))).T) @ exposures, np.zeros(factors)),
            (-sparse.diags_array(specific[free]) @ weights, (specific * offset)[free]),
            (nothing, [np.linalg.norm((specific * offset)[~free])]),
        ]

    def solve(self, max_turnover: float) -> np.ndarray | None:
        turnover = sparse.csr_array(self.sales.sum(axis=0)[None]), [max(max_turnover - self.forced_sales, 0.0)]
        cones = [(clarabel.ZeroConeT, self.equal), (clarabel.NonnegativeConeT, [*self.at_most, turnover])]
        solution = self._minimise(cones)
        if solution is not None:  # The cone doubles the time, and on most days it does not bind.
            bound, *parts = np.concatenate([limit - rows @ solution for rows, limit in self.cone])
            if np.linalg.norm(parts) > bound:
                solution = self._minimise([*cones, (clarabel.SecondOrderConeT, self.cone)])
        if solution is None:
            return None
        weights = self.fixed.copy()
        weights[self.free] = self.weights @ solution
        weights = np.where(np.abs(weights - self.held) < SMALLEST_TRADE, self.held, weights)
        return np.where(self.free & (weights < SMALLEST_TRADE), 0.0, weights)

    def _minimise(self, cones: list) -> np.ndarray | None:
        blocks = [block for _, constraints in cones for block in constraints]
        options = clarabel.DefaultSettings()
        options.verbose, options.max_threads, options.direct_solve_method = False, 1, "qdldl"
        solution = clarabel.DefaultSolver(
            sparse.csc_matrix(self.quadratic),
            self.linear,
            sparse.csc_matrix(sparse.vstack([rows for rows, _ in blocks])),
            np.concatenate([limit for _, limit in blocks]),
            [cone(sum(len(limit) for _, limit in constraints)) for cone, constraints in cones],
            options,
        ).solve()
        return np.array(solution.x) if str(solution.status) in SOLVED else None
