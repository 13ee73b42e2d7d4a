"""The formulas that can be bred. Types are units, so that a whole formula means the same for every stock.

The level of an adjusted price or volume is arbitrary, so those enter only as ratios, or through a stock's own history.
No rule fills a gap: that a value is missing can be hindsight.
"""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np
from deap import gp

from resgat.core.errors import InputError, suggest
from resgat.data.panel import Panel
from resgat.data.validation import BY_PERIOD
from resgat.factors.operators import INPUTS, REPORT_AGE


class Series:
    """Anything that can be set against its own past."""


class Price(Series): ...


class Shares(Series): ...


class Money(Series): ...


class Column(Series):
    """The user's own, in units that we do not know."""


class Ratio(Series):
    """Comparable across stocks."""


class Score(Ratio):
    """About 1 wide, so that two can be added."""


class Item:
    """Of the financial statements."""


class Window: ...


class Short(Window):
    """For operators whose work or memory grows with the window."""


class Lag: ...


Rule = tuple[str, Sequence[type], type]
DAYS: dict[type, list[int]] = {Short: [3, 5, 10, 20, 40], Window: [60, 120], Lag: [1, 2, 5, 10, 20, 60]}
BARS = {"open": Price, "high": Price, "low": Price, "close": Price, "vwap": Price, "volume": Shares, "amount": Money}
BARS |= {"returns": Ratio, "turnover": Ratio, "cap": Money, "float_cap": Money}
BUILDING_BLOCKS = ["high / low", "close / open", "close / vwap", "open / delay(close, 1)", "abs(returns)"]
BUILDING_BLOCKS += ["peer_mean(returns)", "volume / mean(volume, 20)"]
ON_ANY_SERIES = {"mean": Window, "stddev": Window, "ts_min": Window, "ts_max": Window, "delay": Lag, "delta": Lag}
ON_ANY_SERIES |= {"ema": Short, "decay_linear": Short, "median": Short}
RULES: list[Rule] = [
    *((f"{{0}} {sign} {{1}}", [Ratio, Ratio], Ratio) for sign in "*/"),
    *((f"{{0}} {sign} {{1}}", [Score, Score], Score) for sign in "+-*"),
    *((f"{name}({{0}}, {{1}})", [Score, Score], Score) for name in ("min", "max", "peer_residual")),
    *((f"{name}({{0}})", [Ratio], Ratio) for name in ("abs", "sign")),
    *(("rank({0})", [kind], Score) for kind in (Ratio, Money, Column, Item)),
    *((f"{name}({{0}}, {{1}})", [Series, Short], Ratio) for name in ("ts_argmax", "ts_argmin")),
    *((f"{name}({{0}}, {{1}}, {{2}})", [Ratio, Ratio, Window], Ratio) for name in ("beta", "covariance", "residual")),
    *(("{0} * {1}", [Ratio, kind], kind) for kind in (Shares, Money)),
    *(("{0} - {1}", [kind, kind], kind) for kind in (Price, Shares, Item, Column)),
    *(("{0} / {1}", [kind, kind], Ratio) for kind in (Price, Shares, Money, Column)),
    ("{0} / {1}", [Ratio, Money], Ratio),
    ("{0} / {1}", [Item, Money], Ratio),
    ("{0} / abs({1})", [Item, Item], Ratio),
    ("{0} / mean({0}, {1})", [Series, Window], Ratio),
    ("{0} / delay({0}, {1})", [Series, Lag], Ratio),
    ("ts_rank({0}, {1})", [Series, Short], Score),
    ("correlation({0}, {1}, {2})", [Series, Series, Window], Score),
    ("correlation({1}, {0}, {2})", [Series, Series, Window], Score),  # So that it is drawn twice as often.
    ("slope({0}, {1})", [Ratio, Window], Ratio),
    ("skew({0}, {1})", [Ratio, Window], Ratio),
    ("mean({0}, {1})", [Score, Window], Score),
    *(
        (f"{name}({{0}}, {{1}})", [kind, days], kind)
        for kind in (Price, Shares, Money, Column, Ratio)
        for name, days in ON_ANY_SERIES.items()
    ),
]
BY_INDUSTRY = ["indneutralize({0}, IndClass.LEVEL)", "{0} - indneutralize({0}, IndClass.LEVEL)"]


def inputs_of(panel: Panel, wanted: Sequence[str] | None, columns: Collection[str]) -> dict[str, type]:
    """The type of each input to mine on: those that are `wanted`, or the data's own with the user's `columns`."""
    known: dict[str, type] = {name: Item for name in panel.items if not name.endswith("_ytd")}
    known |= {REPORT_AGE: Ratio} if known else {}
    known |= dict.fromkeys(panel.extras, Column)
    known = {name: kind for name, kind in known.items() if name.isidentifier() and name not in INPUTS}
    known |= {name: kind for name, kind in BARS.items() if np.isfinite(INPUTS[name](panel)).any()}
    if wanted is None:
        named = {name.lower() for name in columns}
        return {name: kind for name, kind in known.items() if kind is not Column or name in named}
    for name in map(str.lower, wanted):
        if name not in known:
            raise InputError(f"mining.inputs: the data has no '{name}' to mine on. {suggest(name, known)}")
        if name in panel.dated_by_period:
            raise InputError(f"mining.inputs: the column '{name}' cannot be used: {BY_PERIOD}")
    return {name.lower(): known[name.lower()] for name in wanted}


def grammar(inputs: dict[str, type], industry_level: str | None, net_of_industry: bool) -> gp.PrimitiveSetTyped:
    """A terminal's value is its text, and a primitive's `seq` the pattern of its own.

    Against a label that is net of industry, any formula would score more for being neutralised, though it knew no
    more. Only returns are then split by industry.
    """
    language = gp.PrimitiveSetTyped("factor", [], Ratio)
    for kind, lengths in DAYS.items():
        for days in map(str, lengths):  # As a primitive too, since DEAP asks for one wherever a tree is still shallow.
            language.addTerminal(days, kind)
            _add_rule(language, (days, [], kind))
    for text, kind in _terminals(inputs):
        language.addTerminal(text, kind)
    by_industry = [each.replace("LEVEL", industry_level) for each in BY_INDUSTRY if industry_level]
    for pattern in by_industry if "returns" in inputs else ():
        language.addTerminal(pattern.format("returns"), Ratio)
    ends = {terminal.ret for terminals in language.terminals.values() for terminal in terminals}
    for rule in RULES + [(pattern, [Ratio], Ratio) for pattern in by_industry if not net_of_industry]:
        if all(any(issubclass(end, kind) for end in ends) for kind in rule[1]):
            _add_rule(language, rule)
    return language


def _terminals(inputs: dict[str, type]) -> Iterator[tuple[str, type]]:
    yield from inputs.items()
    for name, kind in inputs.items():
        if kind is Item:
            yield from ((f"lag_quarters({name}, {quarters})", Item) for quarters in (1, 4))
        if kind in (Ratio, Column):
            yield f"rank({name})", Score
    yield from ((text, Ratio) for text in BUILDING_BLOCKS if {*re.findall(r"[a-z]+\b(?!\()", text)} <= {*inputs})
    if not {Ratio, Column} & {*inputs.values()}:  # Or no tree could end.
        yield from ((f"ts_rank({name}, 20)", Score) for name in inputs)


def _add_rule(language: gp.PrimitiveSetTyped, rule: Rule) -> None:
    pattern, arguments, result = rule
    language.addPrimitive(None, list(arguments), result, name := repr(rule))
    language.mapping[name].seq = pattern


def text_of(tree: gp.PrimitiveTree) -> str | None:
    """The formula, with few brackets. None if it sets something against itself, and so says nothing."""
    stack: list[str] = []
    for node in reversed(tree):
        if isinstance(node, gp.Terminal):
            stack.append(node.value)
            continue
        operands = [stack.pop() for _ in range(node.arity)]
        if len(set(operands)) < len(operands):
            return None
        text = node.seq
        for place, operand in enumerate(operands):
            whole = re.compile(rf"(?:(?<=\()|(?<=, ))\{{{place}\}}(?=[,)])")  # As all of a call's argument.
            text = whole.sub(operand, text).replace(f"{{{place}}}", f"({operand})" if _is_infix(operand) else operand)
        stack.append(text)
    return stack[0]


def _is_infix(text: str) -> bool:
    return any(text.count("(", 0, at.start()) == text.count(")", 0, at.start()) for at in re.finditer(" [-+*/] ", text))


def size_of(formula: str) -> int:
    """Its inputs and operators."""
    return len(re.findall(r"(?<![\w.])(?!IndClass\.)[^\W\d]\w*| [-+*/] ", formula))


def as_factor(formula: str, sign: float) -> str:
    """Ranked, as it was judged, and turned so that more is better."""
    inner = formula.removeprefix("rank(") != formula and not _is_infix(formula)
    return ("-" if sign < 0 else "") + (formula if inner else f"rank({formula})")
