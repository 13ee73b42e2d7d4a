"""The search, in rounds. Each evolves a new population, and its finalists join the factors in use for the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from deap import gp

from resgat.factors.mining.breeding import Individual, breed
from resgat.factors.mining.fitness import FITNESS, IC, Judge, Pool
from resgat.factors.mining.grammar import as_factor, size_of

ROUND_BUDGET, MIN_POPULATION = 2000, 20
RANDOM_SHARE, POPULATION_SHARE = 0.3, 0.05
"""Of a round's budget: the first generation, which has only short formulas, and each later one."""
SHORTLIST, FINALISTS_A_ROUND = 40, 2
QUICK_ROWS = 120_000
"""Past so many, generations are scored on fewer days. The returns of adjacent days mostly overlap."""
SAME_IC = 7
"""Formulas whose ICs agree to so many places are one factor, written in two ways."""

Scores = Callable[[np.ndarray, Sequence[str]], np.ndarray]
"""What the `Judge` of the drawn stocks gives, from wherever it is worked out."""


class Finalist(NamedTuple):
    formula: str
    size: int
    fitness: float
    turnover: float
    daily_ic: np.ndarray
    """On the search's days, net of the factors in use and of earlier finalists."""


class Generation(NamedTuple):
    round: int
    generation: int
    tried: int
    """So far, in all rounds."""
    best: float
    median: float


def round_budgets(budget: int) -> list[int]:
    whole, rest = divmod(budget, ROUND_BUDGET)
    return [ROUND_BUDGET] * (whole - 1) + [ROUND_BUDGET + rest] if whole else [rest]


@dataclass
class Search:
    """`judge` has all the stocks. Generations are scored on those `drawn`, by `scores`."""

    language: gp.PrimitiveSetTyped
    pool: Pool
    judge: Judge
    drawn: np.ndarray
    seed: int

    def __post_init__(self) -> None:
        self.finalists: list[Finalist] = []
        self.generations: list[Generation] = []
        whole = self.judge
        self.quick_judge = Judge(
            whole.panel.only(self.drawn), whole.sample.only(self.drawn, QUICK_ROWS), whole.settings, {}
        )

    @property
    def tried(self) -> int:
        return self.generations[-1].tried if self.generations else 0

    def run_round(self, number: int, budget: int, scores: Scores) -> None:
        shortlist = [each.formula for each in self._evolve(number, budget, scores)[:SHORTLIST]]
        for _ in range(FINALISTS_A_ROUND):
            found = self.judge(self.pool.unexplained, shortlist)
            if not shortlist or found[best := found[:, FITNESS].argmax(), FITNESS] <= 0:
                return
            bred = shortlist.pop(best)
            ranks = self.judge.ranks(formula := as_factor(bred, found[best, IC]))
            turnover, daily = self.pool.sample.turnover(ranks), self.pool.daily_ic(ranks)
            self.finalists.append(Finalist(formula, size_of(bred), float(found[best, FITNESS]), turnover, daily))
            self.pool.add(ranks)

    def _evolve(self, number: int, budget: int, scores: Scores) -> list[Individual]:
        """The last population, fittest first. Parents compete with their children for its places."""
        unexplained = self.pool.sample.repack(self.pool.unexplained, self.quick_judge.sample, self.drawn)
        size = max(int(budget * POPULATION_SHARE), MIN_POPULATION)
        population: dict[float, Individual] = {}
        parents: list[Individual] = []
        tried: set[str] = set()

        def accepts(formula: str) -> bool:
            return formula not in tried and self.judge.can_afford(formula)

        for generation in range(1, budget + 1):
            count = min(size if parents else max(int(budget * RANDOM_SHARE), size), budget - len(tried))
            if not (children := breed(self.language, parents, count, accepts, f"{self.seed} {number} {generation}")):
                break
            tried |= {*children}
            found = scores(unexplained, list(children))
            for (formula, tree), (ic, fitness) in zip(children.items(), found.tolist(), strict=True):
                if (key := round(abs(ic), SAME_IC)) not in population or population[key].fitness < fitness:
                    population[key] = Individual(formula, tree, fitness)
            parents = sorted(population.values(), key=lambda each: -each.fitness)[:size]
            best, median = parents[0].fitness, parents[len(parents) // 2].fitness
            self.generations.append(Generation(number, generation, self.tried + len(children), best, median))
        return parents
