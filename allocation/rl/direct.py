"""Train straight through the reward, which is differentiable in the weights."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from resgat.allocation.rl.environment import excess_leverage
from resgat.allocation.rl.experience import Experience
from resgat.allocation.rl.policy import MAX_GRADIENT, TINY, Policy
from resgat.backtest.ledger import at_limits, impact_costs
from resgat.core.arrays import previous


class SmoothLedger:
    """A differentiable likeness of the ledger, on its tape: no lots, minimum commission, volume cap, tax or
    write-down.

    It only supplies gradients. Checkpoints are judged, and orders filled, by the ledger itself.
    """

    def __init__(self, experience: Experience) -> None:
        quotes, terms = experience.exchange.quotes, experience.exchange.terms
        before, halted = previous(quotes.close, 0.0) / quotes.split_ratio, np.isnan(quotes.price)
        price = np.where(halted, before, quotes.price)
        at_upper, at_lower = at_limits(quotes.price, quotes.upper, quotes.lower)
        due = previous(experience.due, False)[:, None]
        buying = terms.commission + terms.slippage + quotes.transfer_fee[:, None]
        impact = impact_costs(quotes.volatility, quotes.volume * quotes.close, terms.impact, terms.capital)
        with np.errstate(invalid="ignore", divide="ignore"):
            tables = {
                "to_fill": np.where(before > 0, price / before, 1.0),
                "to_close": np.where(price > 0, quotes.close / price, 1.0),
                "can_buy": ~halted & ~at_upper & due & previous(quotes.buyable, False) & ~quotes.barred,
                "can_sell": ~halted & ~at_lower & (due | ~previous(quotes.member, False)),
                "buying": buying,
                "selling": buying + quotes.duty[:, None],
                "impact": previous(impact, 0.0),
                "years": quotes.years[:, None],
            }
        self.tables = {name: torch.as_tensor(values, dtype=torch.float32) for name, values in tables.items()}
        self.terms = terms

    def step(self, days: np.ndarray, held: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """From the close of `days` to the next: the weights then, and the account's growth."""
        day = {name: values[days + 1] for name, values in self.tables.items()}
        orders, position = (targets - held) * day["to_fill"], held * day["to_fill"]
        buys, sales = orders.clamp(min=0) * day["can_buy"], (-orders).clamp(min=0) * day["can_sell"]
        cash, short = 1 - _total(held), _total((-held).relu())
        loan = (short - cash).relu() * (self.terms.credit > 0)
        cash = cash - day["years"] * (self.terms.borrow * short + self.terms.interest * loan)
        cash = cash + _total(sales) * (1 - day["selling"]) - _total(day["impact"] * (buys + sales) ** 1.5)
        budget = cash + self.terms.credit - _total((sales - position - buys).relu())
        buys = buys * (budget / (_total(buys) * (1 + day["buying"])).clamp(min=TINY)).clamp(0, 1)
        position = (position + buys - sales) * day["to_close"]
        growth = (cash - _total(buys) * (1 + day["buying"]) + _total(position)).clamp(min=1e-3)
        return position / growth, growth.squeeze(-1)


def train(policy: Policy, experience: Experience, seed: int, after_update: Callable[[float], bool]) -> None:
    """`after_update` is told each update's mean reward, and returns whether to go on."""
    settings, rng, smooth = policy.settings, np.random.default_rng(seed), SmoothLedger(experience)
    optimiser = torch.optim.Adam(policy.parameters(), settings.learning_rate, eps=1e-12)
    length = min(settings.rollout_days, len(experience.start) - 1)
    while True:
        days = np.arange(length)[:, None] + rng.integers(len(experience.start) - length, size=settings.episodes)
        seen = {name: torch.as_tensor(values) for name, values in experience.today(days).items()}
        readings = policy.read(torch.as_tensor(experience.recent(days, settings.lookback)), seen["scored"])
        held, rewards = seen["start"][0], []
        for step, reading in enumerate(readings):
            targets, _ = policy.decide(
                reading, {name: values[step] for name, values in seen.items()} | {"weights": held}
            )
            held, growth = smooth.step(days[step], held, targets)
            penalty = settings.leverage_penalty * smooth.tables["years"][days[step] + 1, 0] * excess_leverage(targets)
            rewards.append(growth.log() - penalty)
        reward = torch.stack(rewards).mean()
        optimiser.zero_grad()
        (-reward).backward()
        torch.nn.utils.clip_grad_norm_(policy.parameters(), MAX_GRADIENT)
        optimiser.step()
        if not after_update(
            reward.item() - np.log1p(experience.universe[days]).mean() * (settings.reward == "relative")
        ):
            return


def _total(values: Tensor) -> Tensor:
    return values.sum(-1, keepdim=True)
