"""One day's portfolio choice as a conic programme for Clarabel."""

from typing import NamedTuple

import clarabel
import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_matrix

from resgat.allocation.risk import Risk

SOLVED = ("Solved", "AlmostSolved")

Entries = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Rows, columns and values. Building scipy's matrices piece by piece took as long as solving."""
Constraint = tuple[ArrayLike, list[Entries]]
"""A vector b, and the parts of a matrix A: b - A x must lie in the cone."""


class Programme(NamedTuple):
    """Maximise expected return - aversion x active variance - sale_cost x sales, fully invested. Arrays are by stock.

    With the budget fixed, purchases follow from sales, so a sale carries the cost of both.
    """

    expected: np.ndarray
    risk: Risk
    aversion: float
    sale_cost: float
    universe: np.ndarray
    held: np.ndarray
    fixed: np.ndarray
    """Whether the weight must stay as held."""
    ceiling: np.ndarray
    max_exposure: np.ndarray
    """By factor."""
    max_deviation: float

    def solve(self, max_sales: float) -> np.ndarray | None:
        """The weights, or None if no portfolio meets the bounds."""
        risk, free = self.risk, (self.ceiling > 0) & ~self.fixed
        result = np.where(self.fixed, self.held, 0.0)
        offset, held = result - self.universe, self.held[free]
        owned = np.flatnonzero(held > 0)
        # The variables: the weights that can change, the sales of those now held, and the active factor exposures.
        ends = np.cumsum([len(held), len(owned), len(risk.covariance)])
        weights, sales, exposures = np.split(np.arange(ends[-1]), ends[:-1])

        rows, columns, values = _dense(np.triu(risk.covariance), exposures)
        variance = [(weights, weights, risk.specific[free]), (exposures[rows], columns, values)]
        quadratic = 2 * self.aversion * _matrix(variance, ends[-1], ends[-1])
        linear = np.zeros(ends[-1])
        linear[weights] = (2 * self.aversion * risk.specific * offset - self.expected)[free]
        linear[sales] = self.sale_cost

        equal: list[Constraint] = [
            ([1 - result.sum()], [_dense(np.ones((1, len(weights))), weights)]),
            (offset @ risk.exposures, [_each(exposures, 1), _dense(-risk.exposures[free].T, weights)]),
        ]
        forced_sales = self.held[~free & ~self.fixed].sum()
        at_most: list[Constraint] = [
            (np.zeros(len(weights)), [_each(weights, -1)]),
            (self.ceiling[free], [_each(weights, 1)]),
            (np.zeros(len(sales)), [_each(sales, -1)]),
            (-held[owned], [_each(weights[owned], -1), _each(sales, -1)]),
            (self.max_exposure, [_each(exposures, 1)]),
            (self.max_exposure, [_each(exposures, -1)]),
            ([max(max_sales - forced_sales, 0.0)], [_dense(np.ones((1, len(sales))), sales)]),
        ]
        cones = [(clarabel.ZeroConeT, equal), (clarabel.NonnegativeConeT, at_most)]
        solution = _minimise(quadratic, linear, cones)
        if solution is None:
            return None
        result[free] = solution[weights]
        if risk.deviation(result - self.universe) <= self.max_deviation:
            return result

        # The bound on tracking error doubles the time and seldom binds, so it joins only when it is broken.
        eigenvalues, eigenvectors = np.linalg.eigh(risk.covariance)
        specific = np.sqrt(risk.specific)
        tracking: list[Constraint] = [
            ([self.max_deviation, float(np.linalg.norm((specific * offset)[~free]))], []),
            (np.zeros(len(exposures)), [_dense((eigenvectors * np.sqrt(eigenvalues.clip(0))).T, exposures)]),
            ((specific * offset)[free], [_each(weights, -specific[free])]),
        ]
        solution = _minimise(quadratic, linear, [*cones, (clarabel.SecondOrderConeT, tracking)])
        if solution is None:
            return None
        result[free] = solution[weights]
        return result


def _each(variables: np.ndarray, factor: np.ndarray | float) -> Entries:
    """One row for each variable."""
    return np.arange(len(variables)), variables, np.full(len(variables), factor, float)


def _dense(matrix: np.ndarray, variables: np.ndarray) -> Entries:
    rows, columns = np.nonzero(matrix)
    return rows, variables[columns], matrix[rows, columns]


def _matrix(parts: list[Entries], height: int, width: int) -> csc_matrix:
    rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
    return csc_matrix((values, (rows, columns)), shape=(height, width))


def _minimise(
    quadratic: csc_matrix, linear: np.ndarray, cones: list[tuple[type, list[Constraint]]]
) -> np.ndarray | None:
    limits: list[float] = []
    parts, shapes = [], []
    for cone, constraints in cones:
        first = len(limits)
        for limit, entries in constraints:
            parts += [(rows + len(limits), columns, values) for rows, columns, values in entries]
            limits += np.asarray(limit).tolist()
        shapes.append(cone(len(limits) - first))
    options = clarabel.DefaultSettings()
    options.verbose, options.max_threads, options.direct_solve_method = False, 1, "qdldl"
    matrix = _matrix(parts, len(limits), len(linear))
    solution = clarabel.DefaultSolver(quadratic, linear, matrix, limits, shapes, options).solve()
    return np.array(solution.x) if str(solution.status) in SOLVED else None
