"""New formulas: at random, or from the fitter of those tried."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple

from deap import gp, tools

from resgat.factors.mining.grammar import Ratio, text_of

TOURNAMENT, ATTEMPTS = 4, 50
FRESH, CROSSED = 0.1, 0.3
"""The shares of a generation that have no parent, and two. The others are mutants."""
_generator = Lock()


class Individual(NamedTuple):
    formula: str
    tree: gp.PrimitiveTree
    fitness: float


def breed(
    language: gp.PrimitiveSetTyped,
    parents: Sequence[Individual],
    count: int,
    accepts: Callable[[str], bool],
    seed: str,
) -> dict[str, gp.PrimitiveTree]:
    """Up to `count` different formulas that it `accepts`. The same arguments give the same ones."""
    children: dict[str, gp.PrimitiveTree] = {}
    with _seeded(seed):
        for _ in range(ATTEMPTS * count):
            formula = text_of(tree := _child(language, parents))
            if formula and accepts(formula):
                children[formula] = tree
            if len(children) == count:
                break
    return children


@contextmanager
def _seeded(seed: str) -> Iterator[None]:
    """DEAP draws from Python's one global generator, which the caller may be using too."""
    with _generator:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


def _child(language: gp.PrimitiveSetTyped, parents: Sequence[Individual]) -> gp.PrimitiveTree:
    if not parents or (draw := random.random()) < FRESH:
        return gp.PrimitiveTree(gp.genHalfAndHalf(language, 1, 3 if parents else 2))
    mother, father = (gp.PrimitiveTree(each.tree) for each in tools.selTournament(parents, 2, TOURNAMENT))
    start = random.randrange(len(mother))
    place, kind = mother.searchSubtree(start), _slots(mother)[start]
    if draw < FRESH + CROSSED:  # Size-fair: a branch gives way to one of at most about twice its size.
        choices = [branch for branch in _branches(father, kind) if len(branch) <= 2 * len(mother[place]) + 1]
    else:
        match random.choice(["regrow", "leaf", "leaf", "prune", "swap", "wrap"]):
            case "regrow":
                choices = [gp.genGrow(language, 1, 2, kind)]
            case "leaf":
                choices = [[terminal] for terminal in language.terminals[kind]]
            case "prune":
                choices = _branches(gp.PrimitiveTree(mother[place]), kind)
            case "swap":
                given = _operand_types(mother, start)
                rules = [rule for rule in language.primitives[kind] if rule.arity == len(given)]
                choices = [[rule, *mother[place][1:]] for rule in rules if all(map(issubclass, given, rule.args))]
            case _:
                return gp.mutInsert(mother, language)[0]
    if choices:
        mother[place] = random.choice(choices)
    return mother


def _slots(tree: gp.PrimitiveTree) -> list[type]:
    """The type that each node's place asks for. DEAP's own mutations keep to the node's, which may be narrower."""
    slots: list[type] = []
    waiting: list[type] = [Ratio]
    for node in tree:
        slots.append(waiting.pop())
        waiting += reversed(getattr(node, "args", []))
    return slots


def _operand_types(tree: gp.PrimitiveTree, start: int) -> list[type]:
    kinds, place = [], start + 1
    for _ in range(tree[start].arity):
        kinds.append(tree[place].ret)
        place = tree.searchSubtree(place).stop
    return kinds


def _branches(tree: gp.PrimitiveTree, kind: type) -> list[list]:
    return [tree[tree.searchSubtree(start)] for start, node in enumerate(tree) if issubclass(node.ret, kind)]
