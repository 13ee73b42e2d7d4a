"""Evaluate many formulas at once: each distinct branch once, on all cores, holding only what is still needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Lock

import numpy as np

from resgat.core.threads import in_threads
from resgat.data.fundamentals import ANNOUNCED
from resgat.data.panel import Panel
from resgat.factors.formula import Node
from resgat.factors.operators import GROUPINGS, INPUTS, OPERATORS

Receiver = Callable[[int, np.ndarray], object]
Inputs = dict[Node, np.ndarray]


@dataclass(eq=False)
class _Step:
    node: Node
    operands: list["_Step"]
    first: int
    """The earliest day that anything asks of it."""
    uses_left: int = 0
    values: np.ndarray | None = None
    lock: Lock = field(default_factory=Lock)


def evaluate(
    panel: Panel, formulas: Sequence[Node], receive: Receiver, days: range | None = None, inputs: Inputs | None = None
) -> None:
    """Call `receive(position, values)` for each formula, from any thread. It must copy what it keeps.

    With `days`, only those are computed, from as much history as each branch needs, and to the same last bit.
    `inputs` keeps the panel's inputs from one call to the next.
    """
    _Evaluation(panel, formulas, days or range(len(panel.dates)), inputs).run(receive)


def history_needed(node: Node) -> int:
    """The most days before a day that `evaluate` may read for it."""
    window = _window(node)
    return max((window + max(history_needed(operand), window) for operand in set(node.operands)), default=0)


class _Evaluation:
    def __init__(self, panel: Panel, formulas: Sequence[Node], days: range, inputs: Inputs | None = None) -> None:
        self.whole, self.inputs = panel, inputs
        self.steps: dict[Node, _Step] = {}
        self.roots = [self._plan(formula, days.start) for formula in formulas]
        for step in reversed(self.steps.values()):  # Every step comes after its operands.
            for operand in step.operands:
                operand.first = min(operand.first, step.first - int(step.node.number))
        self.top = max(min((step.first - 2 * _window(step.node) for step in self.steps.values()), default=0), 0)
        self.panel, self.wanted = panel.part(range(self.top, days.stop)), slice(days.start - self.top, None)
        self.shape = self.panel.close.shape
        self.spare: list[np.ndarray] = []  # Reused, since fresh memory costs more than most kernels.
        self.books = Lock()

    def run(self, receive: Receiver) -> None:
        def finish(position: int) -> None:
            receive(position, np.broadcast_to(self._values(self.roots[position]), self.shape)[self.wanted])
            self._release(self.roots[position])

        in_threads(finish, range(len(self.roots)))

    def _plan(self, node: Node, first: int) -> _Step:
        step = self.steps.get(node)
        if step is None:
            step = self.steps[node] = _Step(node, [self._plan(operand, first) for operand in node.operands], first)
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
        if self.inputs is None:
            return _input(self.panel, node)
        if node not in self.inputs:
            self.inputs[node] = _input(self.whole, node)
        return self.inputs[node][self.top : self.top + self.shape[0]]

    def _operate(self, step: _Step) -> np.ndarray:
        operator = OPERATORS[step.node.name]
        operands: list = [self._values(operand) for operand in step.operands]
        windowed = "d" in operator.signature
        if windowed or operator.across_stocks:
            operands = [x if x.shape == self.shape else x.repeat(self.shape[0], axis=0) for x in operands]
        if any(x.shape == self.shape for x in operands):
            out, start = self._buffer(), self._start(step, operator.in_blocks)
            operands = [x[start:] if x.shape == self.shape else x for x in operands]
        else:
            out, start = np.empty_like(operands[0]), 0
        if windowed:
            operands.append(_window(step.node))
        if operator.across_stocks:
            operands.append(self.panel.in_universe[start:])
        operator.kernel(*operands, out[start:])
        for operand in step.operands:
            self._release(operand)
        return out

    def _start(self, step: _Step, in_blocks: bool) -> int:
        """The row at which the kernel begins. Rows before those that it is asked for may hold anything."""
        window = _window(step.node)
        start = max(step.first - window - self.top, 0)
        if in_blocks:  # Blocks lie where they would in the whole history, or rounding would differ.
            phase = (self.panel.offset + start) % window
            start -= phase if phase <= start else 0
        return start

    def _buffer(self) -> np.ndarray:
        with self.books:
            return self.spare.pop() if self.spare else np.zeros(self.shape)

    def _release(self, step: _Step) -> None:
        with self.books:
            step.uses_left -= 1
            if not step.uses_left:
                if step.operands and step.values is not None and step.values.shape == self.shape:
                    self.spare.append(step.values)
                step.values = None


def _input(panel: Panel, node: Node) -> np.ndarray:
    if node.take is not None and (statements := panel.fundamentals):
        if node.take == ANNOUNCED:
            return statements.days_since_report(panel.dates)
        return statements.values(node.name, panel.dates, node.take, int(node.number))
    if node.name in GROUPINGS:
        return panel.groups[GROUPINGS[node.name]]
    return INPUTS[node.name](panel) if node.name in INPUTS else panel.extras[node.name]


def _window(node: Node) -> int:
    return int(node.number) if node.operands else 0
