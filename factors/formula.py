"""Parse formulas in the Alpha101 notation into trees whose equal branches compare equal."""

import math
import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from functools import cache, lru_cache
from typing import NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from resgat.core.errors import InputError, suggest
from resgat.data.fundamentals import ANNOUNCED, AS_REPORTED, QUARTER, TTM
from resgat.factors.operators import DERIVED, GROUPINGS, INPUTS, OPERATORS, PERIOD_OPERATORS, REPORT_AGE

MAX_LENGTH, MAX_DEPTH, MAX_NODES, MAX_WINDOW = 4000, 100, 20_000, 2520
MAX_QUARTERS = 40

QLIB_NAMES = {
    "ref": "delay",
    "std": "stddev",
    "corr": "correlation",
    "cov": "covariance",
    "greater": "max",
    "less": "min",
    "med": "median",
    "resi": "residual",
    "wma": "decay_linear",
    "idxmax": "ts_argmax",
    "idxmin": "ts_argmin",
}

GRAMMAR = r"""
?choice: either | either "?" choice ":" choice
?either: both | either OR both -> infix
?both: comparison | both AND comparison -> infix
?comparison: sum | sum COMPARE sum -> infix
?sum: product | sum (PLUS | MINUS) product -> infix
?product: signed | product TIMES signed -> infix
?signed: power | MINUS signed -> negative | PLUS signed -> positive
?power: atom | atom CARET signed -> infix
?atom: NUMBER | NAME | NAME "(" choice ("," choice)* ")" -> call | "(" choice ")"
OR: "||"
AND: "&&"
COMPARE: "<=" | ">=" | "==" | "!=" | "<" | ">"
PLUS: "+"
MINUS: "-"
TIMES: "*" | "/"
CARET: "^"
NAME: /[^\W\d][\w.]*/
%import common.NUMBER
%ignore /\s+/
"""


class Node(NamedTuple):
    """An operator on its operands, or a leaf: an input by name, a grouping, or the constant `number`."""

    name: str
    operands: tuple["Node", ...] = ()
    number: float = 0.0
    """A constant's value, an operator's window, or the quarters by which a statement's item is lagged."""
    size: int = 1
    take: int | None = None
    """For a statement's item: what to take from it, as `Fundamentals.values` has it."""

    def leaves(self) -> set["Node"]:
        return {leaf for operand in set(self.operands) for leaf in operand.leaves()} or {self}


def constant(value: float) -> Node:
    return Node("", number=value)


def apply(name: str, *operands: Node, window: int = 0) -> Node:
    return Node(name, operands, window, 1 + sum(operand.size for operand in operands))


def derive(name: str, *arguments: Node) -> Node:
    """Expand an operator that is defined by a formula."""
    signature, formula = DERIVED[name]
    return _Builder((), (), {}, dict(zip(signature, arguments, strict=True))).build(_tree(formula))


def parse(
    name: str,
    formula: str,
    columns: Collection[str] = (),
    items: Collection[str] = (),
    others: Mapping[str, str] | None = None,
) -> Node:
    """`columns` are the user's own inputs, `items` the statements', and `others` the formulas that it may name.

    An error points at its place in the formula.
    """
    return _parse(name, formula, _Builder(columns, items, others or {}, {}), 0)


def _parse(name: str, formula: str, builder: "_Builder", depth: int) -> Node:
    if len(formula) > MAX_LENGTH:
        raise InputError(f"Formula '{name}' is longer than {MAX_LENGTH:,} characters. Shorten it.")
    try:
        return builder._replace(within=(*builder.within, name)).value(_tree(formula), depth)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", None) == "$END"
        place = len(formula) if ended else error.pos_in_stream or 0
        problem = "it ends too early. Check the brackets." if ended else f"'{formula[place]}' cannot stand here."
        if formula.startswith("$", place):
            problem += " Write close, not $close."
    except _Mistake as mistake:
        problem, place = mistake.args
    shown = re.sub(r"\s", " ", formula)[max(place - 60, 0) : place + 30]
    raise InputError(f"Formula '{name}', character {place + 1}: {problem}\n  {shown}\n  {' ' * min(place, 60)}^")


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, start="choice", parser="lalr")


@lru_cache(maxsize=2048)  # Mining parses far more, each once.
def _tree(formula: str) -> Tree:
    return _parser().parse(formula)


class _Mistake(Exception):
    def __init__(self, problem: str, at: Tree | Token) -> None:
        while isinstance(at, Tree):
            at = at.children[0]
        super().__init__(problem, at.start_pos)


class _Builder(NamedTuple):
    columns: Collection[str]
    items: Collection[str]
    others: Mapping[str, str]
    bound: Mapping[str, Node]
    """The arguments of an operator that is defined by a formula."""
    within: tuple[str, ...] = ()
    """The formulas that are being expanded, outermost first."""

    def value(self, tree: Tree | Token, depth: int) -> Node:
        node = self.build(tree, depth)
        if node.name in GROUPINGS:
            raise _Mistake("an industry level can only be the second argument of indneutralize.", tree)
        if node.size > MAX_NODES:
            raise _Mistake(f"it expands to more than {MAX_NODES:,} operations. Simplify it.", tree)
        return node

    def build(self, tree: Tree | Token, depth: int = 0) -> Node:
        if depth > MAX_DEPTH + isinstance(tree, Token):
            raise _Mistake(f"it nests more than {MAX_DEPTH} operations deep. Simplify it.", tree)
        if isinstance(tree, Token):
            return self._leaf(tree, depth)
        parts: list = tree.children
        if tree.data == "call":
            return self._call(parts[0], parts[1:], depth + 1)
        if tree.data == "choice":
            return apply("?", *(self.value(part, depth + 1) for part in parts))
        if tree.data == "infix":
            left, sign, right = self.value(parts[0], depth + 1), str(parts[1]), self.value(parts[2], depth + 1)
            return apply(sign.replace(">", "<"), right, left) if ">" in sign else apply(sign, left, right)
        operand = self.value(parts[1], depth + 1)
        if tree.data == "positive":
            return operand
        return apply("*", constant(-1), operand) if operand.name else constant(-operand.number)

    def _leaf(self, token: Token, depth: int) -> Node:
        name = token.lower()
        if token.type == "NUMBER":
            if math.isinf(float(token)):
                raise _Mistake("this number is too large.", token)
            return constant(float(token))
        if name in self.bound:
            return self.bound[name]
        if name in INPUTS or name in GROUPINGS or name in self.columns:
            return Node(name)
        if name in self.items:
            return Node(name, take=AS_REPORTED)
        if name == REPORT_AGE and self.items:
            return Node(name, take=ANNOUNCED)
        if match := re.fullmatch(r"adv(\d+)", name):
            return derive("mean", Node("volume"), _window(constant(float(match[1])), 1, token))
        return self._other_formula(token, depth)

    def _other_formula(self, token: Token, depth: int) -> Node:
        spelt = {other.lower(): other for other in self.others}
        name = str(token) if token in self.others else spelt.get(token.lower())
        if name is None:
            inputs = [*INPUTS, *GROUPINGS, *self.columns, *self.items, "adv20"]
            near = get_close_matches(token.lower(), spelt, n=1, cutoff=0.85)
            raise _Mistake(f"'{token}' is not an input. {suggest(token, [*inputs, *near])}", token)
        if name in self.within:
            raise _Mistake(f"it is defined by itself: {' > '.join([*self.within, name])}.", token)
        return _parse(name, self.others[name], self, depth + 1)

    def _call(self, token: Token, arguments: list, depth: int) -> Node:
        name = token.lower()
        if name in PERIOD_OPERATORS:
            return self._by_period(token, arguments, depth)
        if name not in OPERATORS and name not in DERIVED:
            names = [known for known in [*OPERATORS, *DERIVED, *PERIOD_OPERATORS] if known.isidentifier()]
            raise _Mistake(f"'{token}' is not an operator. {suggest(QLIB_NAMES.get(name, name), names)}", token)
        signature = DERIVED[name][0] if name in DERIVED else OPERATORS[name].signature
        if len(arguments) != len(signature):
            raise _Mistake(f"write it as {name}({', '.join(signature)}).", token)
        nodes = [
            self.build(argument, depth) if kind == "g" else self.value(argument, depth)
            for kind, argument in zip(signature, arguments, strict=True)
        ]
        if name in ("min", "max") and not nodes[1].name:
            if nodes[1].number < 2:
                raise _Mistake(
                    f"a number here is a window. To bound a value, write x {'<' if name == 'min' else '>'} 0 ? x : 0.",
                    arguments[1],
                )
            name, signature = f"ts_{name}", "xd"
        if "g" in signature and nodes[-1].name not in GROUPINGS:
            raise _Mistake("give IndClass.sector, IndClass.industry or IndClass.subindustry.", arguments[-1])
        if "q" in signature and (nodes[-1].name or not 0 <= nodes[-1].number <= 1):
            raise _Mistake("give a share from 0 to 1.", arguments[-1])
        if "d" not in signature:
            return derive(name, *nodes) if name in DERIVED else apply(name, *nodes)
        place = signature.index("d")
        if name in OPERATORS:
            days = _window(nodes.pop(place), OPERATORS[name].min_window, arguments[place])
            return apply(name, *nodes, window=int(days.number) * OPERATORS[name].reach)
        nodes[place] = _window(nodes[place], 0, arguments[place])
        try:
            return derive(name, *nodes)
        except _Mistake as mistake:
            raise _Mistake(mistake.args[0], arguments[place]) from None

    def _by_period(self, token: Token, arguments: list, depth: int) -> Node:
        name = token.lower()
        if len(arguments) != len(PERIOD_OPERATORS[name]):
            raise _Mistake(f"write it as {name}({', '.join(PERIOD_OPERATORS[name])}).", token)
        x, *rest = (self.value(argument, depth) for argument in arguments)
        if not rest:
            if x.take != AS_REPORTED or x.name.endswith("_ttm"):
                raise _Mistake(f"{name} takes a year-to-date item of the financial statements.", arguments[0])
            return x._replace(take=TTM if name == "ttm" else QUARTER)
        if rest[0].name or rest[0].number not in range(MAX_QUARTERS + 1):
            raise _Mistake(f"give a whole number of quarters, from 0 to {MAX_QUARTERS}.", arguments[1])
        return _lagged(x, rest[0].number, arguments[0])


def _lagged(node: Node, quarters: float, at: Tree | Token) -> Node:
    if node.take in (AS_REPORTED, QUARTER, TTM):
        return node._replace(number=node.number + quarters)
    if node.name and not (node.operands and "d" not in OPERATORS[node.name].signature):
        raise _Mistake("lag_quarters takes items of the financial statements, or arithmetic on them.", at)
    return node._replace(operands=tuple(_lagged(operand, quarters, at) for operand in node.operands))


def _window(node: Node, shortest: int, at: Tree | Token) -> Node:
    if node.name or not shortest <= node.number < MAX_WINDOW + 1:
        raise _Mistake(f"a window is a number of days from {shortest} to {MAX_WINDOW}, and looks only back.", at)
    return constant(math.floor(node.number))
