"""Evaluate many formulas at once: each distinct branch once, on all cores, holding only what is still needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from resgat.data.panel import Panel
from resgat.data.threads import in_threads
from resgat.factors.formula import Node
from resgat.factors.operators import GROUPINGS, INPUTS, OPERATORS


@dataclass(eq=False)
class _Step:
    node: Node
    operands: list["_Step"]
    uses_left: int = 0
    values: np.ndarray | None = None
    lock: Lock = field(default_factory=Lock)


def evaluate(panel: Panel, formulas: Sequence[Node], receive: Callable[[int, np.ndarray], object]) -> None:
    """Call `receive(position, values)` for each formula, from any thread. It must copy what it keeps."""
    _Evaluation(panel).run(formulas, receive)


class _Evaluation:
    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self.shape = panel.close.shape
        self.steps: dict[Node, _Step] = {}
        self.spare: list[np.ndarray] = []  # Reused, since fresh memory costs more than most kernels.
        self.books = Lock()

    def run(self, formulas: Sequence[Node], receive: Callable[[int, np.ndarray], object]) -> None:
        roots = [self._plan(formula) for formula in formulas]

        def finish(position: int) -> None:
            receive(position, np.broadcast_to(self._values(roots[position]), self.shape))
            self._release(roots[position])

        in_threads(finish, range(len(roots)))

    def _plan(self, node: Node) -> _Step:
        step = self.steps.get(node)
        if step is None:
            step = self.steps[node] = _Step(node, [self._plan(operand) for operand in node.operands])
        step.uses_left += 1
        return step

    def _values(self, step: _Step) -> np.ndarray:
        # Locks are taken from parent to child in an acyclic graph, so threads cannot deadlock.
        with step.lock:
            if step.values is None:
                step.values = self._operate(step) if step.operands else self._leaf(step.node)
            return step.values

    def _leaf(self, node: Node) -> np.ndarray:
        if not node.name:
            return np.full((1, self.shape[1]), float(node.number))
        if node.name in GROUPINGS:
            return self.panel.groups[GROUPINGS[node.name]]
        return INPUTS[node.name](self.panel) if node.name in INPUTS else self.panel.extras[node.name]

    def _operate(self, step: _Step) -> np.ndarray:
        operator = OPERATORS[step.node.name]
        operands: list = [self._values(operand) for operand in step.operands]
        windowed = "d" in operator.signature
        if windowed or operator.across_stocks:
            operands = [x if x.shape == self.shape else x.repeat(self.shape[0], axis=0) for x in operands]
        out = self._buffer() if any(x.shape == self.shape for x in operands) else np.empty_like(operands[0])
        if windowed:
            operands.append(int(step.node.number))
        if operator.across_stocks:
            operands.append(self.panel.peers)
        operator.kernel(*operands, out)
        for operand in step.operands:
            self._release(operand)
        return out

    def _buffer(self) -> np.ndarray:
        with self.books:
            return self.spare.pop() if self.spare else np.empty(self.shape)

    def _release(self, step: _Step) -> None:
        with self.books:
            step.uses_left -= 1
            if not step.uses_left:
                if step.operands and step.values is not None and step.values.shape == self.shape:
                    self.spare.append(step.values)
                step.values = None
