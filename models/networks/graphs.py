"""Which of a day's stocks are linked. Every link is known at that day's close."""

from pathlib import Path

import numpy as np
import polars as pl

from resgat.core.errors import InputError
from resgat.data.io.tables import Schema, conform, read_table, refuse_rows
from resgat.data.panel import Panel
from resgat.data.symbols import spelt_as
from resgat.models.settings import NetworkSettings

CLUSTER_STOCKS, CLUSTER_ROUNDS, CLUSTER_DAYS = 30, 10, 20


class StockGraph:
    def __init__(self, panel: Panel, settings: NetworkSettings) -> None:
        self.panel, self.settings = panel, settings
        if settings.graph == "edges" and not settings.edges:
            raise InputError("The graph 'edges' needs a file. Set network.edges.")
        self.listed = _read_edges(settings.edges, panel) if settings.graph == "edges" and settings.edges else None
        self.known: dict[int, np.ndarray] = {}
        self.clusters: dict[int, np.ndarray] = {}

    @property
    def sparse(self) -> bool:
        return self.settings.graph in ("correlation", "edges")

    def groups(self, day: int, stocks: np.ndarray) -> np.ndarray:
        """Codes of complete groups. For `relations` they are `[stock, relation]`, and no two relations share one."""
        if self.settings.graph != "relations":
            return self.panel.industries[day, stocks] if self.settings.graph == "industry" else np.zeros_like(stocks)
        codes = np.column_stack([self._related(relation, day, stocks) for relation in self.settings.relations])
        return np.unique(codes * codes.shape[1] + np.arange(codes.shape[1]), return_inverse=True)[1].reshape(
            codes.shape
        )

    def edges(self, day: int, stocks: np.ndarray) -> np.ndarray:
        """`[source or target, edge]`, as positions in `stocks`."""
        if day not in self.known:
            edges = self._correlated(day, stocks) if self.listed is None else self._in_force(self.listed, day, stocks)
            self.known[day] = edges.astype(np.int32)
        return self.known[day]

    def _related(self, relation: str, day: int, stocks: np.ndarray) -> np.ndarray:
        if relation == "learnt":
            return np.zeros(len(stocks), int)
        if relation != "correlation":
            return self.panel.groups[relation][day, stocks]
        # Renewed by the calendar, so that a night finds the clusters that a backtest did.
        renewed = max(day - (self.panel.offset + day) % CLUSTER_DAYS, 0)
        if renewed not in self.clusters:
            self.clusters[renewed] = self._clustered(renewed)
        return self.clusters[renewed][stocks]

    def _clustered(self, day: int) -> np.ndarray:
        """By stock: spherical k-means of the members' trailing returns. All the other stocks are in cluster 0."""
        stocks, clusters = np.flatnonzero(self.panel.in_universe[day]), np.zeros(len(self.panel.symbols), int)
        if len(stocks):
            returns = self._unit_returns(day, stocks)
            centres = returns[:, ::CLUSTER_STOCKS]
            for _ in range(CLUSTER_ROUNDS):
                nearest = (returns.T @ centres).argmax(axis=1)
                centres = returns @ np.eye(centres.shape[1])[nearest]
                centres /= np.linalg.norm(centres, axis=0) + 1e-12
            clusters[stocks] = 1 + nearest
        return clusters

    def _unit_returns(self, day: int, stocks: np.ndarray) -> np.ndarray:
        """`[day, stock]`, net of each day's mean, and scaled so that products of two columns are correlations."""
        returns = np.nan_to_num(self.panel.returns[max(day + 1 - self.settings.correlation_days, 0) : day + 1, stocks])
        returns -= returns.mean(axis=1, keepdims=True)
        returns -= returns.mean(axis=0)
        return returns / (np.linalg.norm(returns, axis=0) + 1e-12)

    def _correlated(self, day: int, stocks: np.ndarray) -> np.ndarray:
        """Each stock listens to those whose trailing returns are most like its own."""
        returns = self._unit_returns(day, stocks)
        likeness = returns.T @ returns
        np.fill_diagonal(likeness, -np.inf)
        count = min(self.settings.neighbours, len(stocks) - 1)
        sources = np.argpartition(-likeness, count, axis=1)[:, :count]
        return np.array([sources.ravel(), np.arange(len(stocks)).repeat(count)])

    def _in_force(self, listed: pl.DataFrame, day: int, stocks: np.ndarray) -> np.ndarray:
        today = self.panel.dates[day].item()
        current = listed.filter(pl.col("start") <= today, pl.col("end").is_null() | (pl.col("end") >= today))
        position = np.full(len(self.panel.symbols), -1)
        position[stocks] = np.arange(len(stocks))
        edges = position[current.select("source", "target").to_numpy().T]
        return np.unique(edges[:, (edges >= 0).all(axis=0)], axis=1)


def _read_edges(path: Path, panel: Panel) -> pl.DataFrame:
    schema: Schema = {"source": pl.String, "target": pl.String, "start": pl.Date, "end": pl.Date}
    edges = conform(read_table(path, schema), schema, schema, str(path))
    refuse_rows(edges, pl.col("start").is_null(), str(path), "give the date from which the edge was known as start.")
    edges = edges.with_columns(spelt_as(edges[end], panel.symbols) for end in ("source", "target"))
    ends = pl.col("source", "target").cast(pl.Enum(panel.symbols), strict=False).to_physical().cast(pl.Int32)
    edges = edges.with_columns(ends).drop_nulls(["source", "target"])
    if edges.is_empty():
        raise InputError(f"{path}: no edge joins two stocks of the data. Spell symbols as '{panel.symbols[0]}'.")
    return edges
