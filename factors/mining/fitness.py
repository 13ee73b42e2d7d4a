"""What a formula adds: the covariance of its ranks with the part of the label that the factors in use leave."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from resgat.core.errors import InputError
from resgat.data.panel import Panel
from resgat.factors.engine import Inputs, evaluate
from resgat.factors.features import parse_for
from resgat.factors.formula import Node
from resgat.factors.mining.grammar import size_of
from resgat.factors.mining.settings import MiningSettings
from resgat.factors.preprocessing import Day, Regressor, neutralise
from resgat.factors.sample import Sample, gram
from resgat.factors.statistics import known_mean, overlap_t

JITTER, EXPANSION = 1e-5, 20
IC, FITNESS = range(2)


class Pool:
    """The factors in use on a sample. What they explain, by one regression over all its rows, is worth nothing.

    Neither is what the label is net of: it is taken out of each day's ranks, as it was out of its returns.
    """

    def __init__(
        self, panel: Panel, sample: Sample, factors: Sequence[Node], labels: np.ndarray, net_of: Sequence[Regressor]
    ) -> None:
        self.panel, self.sample, self.net_of = panel, sample, net_of
        ranks = self._neutralised(sample.ranks_of(panel, factors))
        self.ranks = ranks.reshape(len(ranks), sample.stocks.size)
        self._inverse = np.linalg.inv(gram(ranks) + JITTER * sample.rows * np.eye(len(ranks)))
        self._added: list[np.ndarray] = []
        label = np.nan_to_num(sample.pack(labels[sample.span.start :]))
        label -= sample.present * (label.sum(axis=1) / np.maximum(sample.counts, 1))[:, None]
        self.unexplained = self.net(label / max(np.sqrt(np.square(label).sum() / sample.rows), 1e-12))

    def _neutralised(self, ranks: np.ndarray) -> np.ndarray:
        """`[factor, day, place]`, in place."""
        sample, panel = self.sample, self.panel
        for n in np.flatnonzero(sample.counts) if self.net_of and len(ranks) else ():
            cells, x = (sample.days[n], sample.stocks[n, : sample.counts[n]]), ranks[:, n, : sample.counts[n]]
            day = Day(panel.industries[cells], np.log(panel.float_cap[cells]), np.empty(0))
            x[:] = neutralise(x.astype(np.float64), day, self.net_of)
        return ranks

    def __len__(self) -> int:
        return len(self.ranks) + len(self._added)

    def net(self, values: np.ndarray) -> np.ndarray:
        """The regression's residual."""
        flat = self._neutralised(values.astype(np.float32)[None]).ravel()
        flat -= (self._inverse @ (self.ranks @ flat)).astype(np.float32) @ self.ranks
        for direction in self._added:
            flat -= (direction @ flat) * direction
        return flat.reshape(values.shape)

    def add(self, ranks: np.ndarray) -> None:
        new = self.net(ranks).ravel()
        self._added.append(direction := new / np.float32(np.sqrt(new @ new + JITTER * self.sample.rows)))
        self.unexplained = self.unexplained - (direction @ self.unexplained.ravel()) * direction.reshape(ranks.shape)

    def daily_ic(self, ranks: np.ndarray) -> np.ndarray:
        return self.sample.daily_mean(self.net(ranks), self.unexplained)


@dataclass(frozen=True)
class Judge:
    """All that a worker needs to score formulas, but for what changes as finalists are chosen."""

    panel: Panel
    sample: Sample
    settings: MiningSettings
    inputs: Inputs | None = None

    def __call__(self, unexplained: np.ndarray, formulas: Sequence[str]) -> np.ndarray:
        """A row of IC and FITNESS for each. Branches that they share are computed once."""
        scores, sample, settings = np.empty((len(formulas), 2)), self.sample, self.settings
        noise = np.sqrt(sample.lag / max(sample.rows, 1))

        def receive(position: int, values: np.ndarray) -> None:
            daily = sample.daily_mean(ranks := sample.ranks(values), unexplained)
            ic, t = known_mean(daily), overlap_t(daily, sample.lag)
            # Without its standard error, the fittest would be whatever swings most from month to month.
            sure = abs(ic) - abs(ic / t) if abs(t) > 0 else 0.0
            costs = settings.turnover_penalty * sample.turnover(ranks)
            scores[position] = ic, sure - costs - settings.size_penalty * noise * size_of(formulas[position])

        evaluate(
            self.panel, [parse_for(self.panel, "mined", text) for text in formulas], receive, sample.span, self.inputs
        )
        return scores

    def can_afford(self, formula: str) -> bool:
        """Operators that are defined by formulas multiply the work when they nest, however short the text."""
        if size_of(formula) > self.settings.max_size:
            return False
        with suppress(InputError):  # The parser has limits of its own.
            return parse_for(self.panel, "mined", formula).size <= EXPANSION * self.settings.max_size
        return False

    def ranks(self, formula: str) -> np.ndarray:
        return self.sample.ranks_of(self.panel, [parse_for(self.panel, "mined", formula)])[0]
