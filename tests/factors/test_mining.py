import os
import random
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from resgat.data import InputError, build_panel
from resgat.factors.engine import evaluate
from resgat.factors.features import parse_for
from resgat.factors.mining.breeding import Individual, breed
from resgat.factors.mining.fitness import FITNESS, IC, Judge, Pool
from resgat.factors.mining.grammar import BARS, RULES, Column, Item, as_factor, grammar, inputs_of, size_of
from resgat.factors.mining.search import round_budgets
from resgat.factors.mining.settings import MiningSettings
from resgat.factors.sample import Sample
from tests.build import statements_of
from tests.factors.test_marginal import centred

USED, NEW = ["returns", "mean(turnover, 5)"], "correlation(volume, high / low, 10)"


def bred(inputs, seed, count=60):
    """Two generations: one at random, and its children."""
    language = grammar(inputs, "sector", net_of_industry=seed % 2)
    first = breed(language, [], count, lambda text: size_of(text) <= 15, f"{seed}")
    parents = [Individual(text, tree, n % 7) for n, (text, tree) in enumerate(first.items())]
    return [*first, *breed(language, parents, count, lambda text: text not in first and size_of(text) <= 15, f"{seed}")]


def values_of(panel, formulas):
    days = range(len(panel.dates))
    return Sample(panel.in_universe, days, 1).ranks_of(panel, [parse_for(panel, "f", text) for text in formulas])


@pytest.fixture(scope="module")
def rich(market):
    bars = market.bars.with_columns(mood=pl.col("close").sin(), 情绪=pl.col("open").cos())
    return build_panel(replace(market, bars=bars, fundamentals=statements_of(market)))


@given(st.integers(0, 10_000), st.data())
def test_whatever_is_bred_from_any_inputs_is_a_short_new_formula(rich, seed, data):
    known = inputs_of(rich, None, ["mood", "情绪"])
    wanted = data.draw(st.lists(st.sampled_from(sorted(known)), min_size=1, max_size=4, unique=True))
    formulas = bred(inputs_of(rich, wanted, []), seed, count=15)
    assert len(set(formulas)) == len(formulas) == 30 and max(map(size_of, formulas)) <= 15
    for formula in formulas:
        leaves = {leaf.name for leaf in parse_for(rich, "f", as_factor(formula, -1)).leaves()}
        assert leaves <= {*wanted, "", "indclass.sector", "listed_days"} and "fill" not in formula


def test_every_rule_can_be_drawn(rich):
    language = grammar(inputs_of(rich, None, ["mood"]), "sector", False)
    assert {rule.seq for rules in language.primitives.values() for rule in rules} >= {rule[0] for rule in RULES}
    assert {"correlation", "ts_rank", "ema", "indneutralize"} <= {*re.findall(r"\w+", str(bred(BARS, 0, count=150)))}


def test_inputs_are_those_that_the_data_has(rich, market):
    known = inputs_of(rich, None, ["Mood"])
    assert {name for name in known if known[name] in (Item, Column)} == {
        "equity",
        "net_profit_ttm",
        "revenue_ttm",
        "mood",
    }
    bare = build_panel(replace(market, bars=market.bars.drop("float_cap", "total_cap")))
    assert set(BARS) - set(inputs_of(bare, None, [])) == {"cap", "float_cap", "turnover"}
    with pytest.raises(InputError, match="Did you mean 'equity'"):
        inputs_of(rich, ["equty"], [])


def test_no_formula_depends_on_the_level_of_an_adjusted_price(panel):
    rebased = replace(panel, adjustment=panel.adjustment * 2.0 ** (np.arange(len(panel.symbols)) % 5))
    formulas = bred(BARS, 0, count=150)
    assert_allclose(values_of(panel, formulas), values_of(rebased, formulas), atol=1e-6)


@pytest.mark.slow
def test_breeding_repeats_in_another_process_and_leaves_the_callers_generator_alone():
    random.seed(5)
    expected, formulas = random.Random(5).random(), bred(BARS, 1)
    assert random.random() == expected and formulas != bred(BARS, 2)
    code = "from tests.factors.test_mining import *; print(bred(BARS, 1))"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True).strip() == str(formulas)


@pytest.mark.parametrize(
    ("formula", "size", "factor"),
    [
        ("rank(a) * rank(b)", 5, "-rank(rank(a) * rank(b))"),
        ("rank(indneutralize(a / b, IndClass.sector))", 5, "-rank(indneutralize(a / b, IndClass.sector))"),
        ("mean(a2, 20)", 2, "-rank(mean(a2, 20))"),
    ],
)
def test_size_and_sign_by_hand(formula, size, factor):
    assert (size_of(formula), as_factor(formula, -0.1)) == (size, factor)


@pytest.mark.parametrize("budget", [10, 1999, 2000, 4500, 20_000])
def test_rounds_spend_the_whole_budget(budget):
    assert sum(rounds := round_budgets(budget)) == budget and min(rounds) >= min(budget, 2000)


def pool_of(judge, formulas, labels, net_of=()):
    return Pool(judge.panel, judge.sample, [parse_for(judge.panel, "f", text) for text in formulas], labels, net_of)


@pytest.fixture(scope="module")
def judged(panel):
    """A label that is the sum of a factor in use, a new one, and noise."""
    sample = Sample(panel.in_universe, range(330), 1)
    ranks = values_of(panel, [*USED, NEW])
    packed = ranks[0] + 0.3 * ranks[2] + np.random.default_rng(0).standard_normal(ranks[0].shape)
    labels = np.zeros(panel.close.shape)
    np.put_along_axis(labels, sample.stocks, packed, axis=1)
    return Judge(panel, sample, MiningSettings()), ranks, labels


def test_net_ic_is_against_a_plain_regressions_residual(panel, judged):
    judge, _, labels = judged
    chosen, x = panel.in_universe, []
    for text in [*USED, NEW]:
        evaluate(panel, [parse_for(panel, "f", text)], lambda _, values: x.append(centred(values.astype("f4"), chosen)))
    y = (labels - labels.mean(axis=1, where=chosen, keepdims=True)) * chosen
    y /= y[chosen].std()
    y -= np.tensordot(np.linalg.lstsq(np.array(x[:2])[:, chosen].T, y[chosen])[0], x[:2], 1)
    found = judge(pool_of(judge, USED, labels).unexplained, [NEW])
    assert found[0, IC] == pytest.approx(np.mean((x[2] * y).sum(axis=1) / chosen.sum(axis=1)), abs=1e-5)


def test_only_what_is_new_is_fit_and_size_and_turnover_cost(judged):
    judge, ranks, labels = judged
    pool = pool_of(judge, USED, labels)
    new, turned, longer, copy, void = judge(
        pool.unexplained, [NEW, f"-{NEW}", f"rank({NEW})", "-returns", "log(-open)"]
    )
    assert new[FITNESS] > 0.15 and turned.tolist() == pytest.approx([-new[IC], new[FITNESS]])
    assert longer[FITNESS] == pytest.approx(new[FITNESS] - 0.25 / judge.sample.rows**0.5)
    assert abs(copy[IC]) < 0.003 and copy[FITNESS] < 0 and void[FITNESS] < 0
    dear = replace(judge, settings=MiningSettings(turnover_penalty=0.11))(pool.unexplained, [NEW])
    assert new[FITNESS] - dear[0, FITNESS] == pytest.approx(0.1 * judge.sample.turnover(ranks[2]))
    pool.add(ranks[2])
    assert_allclose(pool.unexplained, pool_of(judge, [*USED, NEW], labels).unexplained, atol=1e-4)


def test_what_the_label_is_net_of_is_worth_nothing(judged):
    """Though it would correct the factors in use, whose means by industry a neutral label does not follow."""
    judge, _, labels = judged
    formulas = ["returns - indneutralize(returns, IndClass.sector)", NEW]
    of_sector, new = judge(pool_of(judge, USED, labels, ["industry"]).unexplained, formulas)[:, IC]
    assert abs(of_sector) < 0.002 and new > 0.1


def test_a_formula_that_is_long_or_expands_too_far_is_not_tried(judged):
    formulas = [
        "skew(returns, 5)",
        "abs(" * 15 + "returns" + ")" * 15,
        *("skew(" * n + "returns" + ", 5)" * n for n in (3, 9)),
    ]
    assert [judged[0].can_afford(text) for text in formulas] == [True, False, False, False]


@pytest.mark.parametrize(("rows", "step"), [(10_000, 1), (2500, 2), (10, 6)])
def test_a_draw_of_stocks_and_days_keeps_their_labels(panel, judged, rows, step):
    sample, labels, stocks = Sample(panel.in_universe, range(330), 6), judged[2], np.arange(1, 40, 3)
    part = sample.only(stocks, rows)
    found = sample.repack(sample.pack(labels), part, stocks)
    assert part.days.step == step
    assert_allclose(found[part.present], part.pack(labels[:, stocks])[part.present])


def test_inputs_that_are_kept_change_no_score(panel, judged):
    judge = replace(judged[0], sample=Sample(panel.in_universe, range(200, 300), 1))
    keeping, target = replace(judge, inputs={}), pool_of(judge, USED, judged[2]).unexplained
    for formulas in (["returns / turnover"], bred(BARS, 0), ["returns / turnover"]):
        np.testing.assert_array_equal(keeping(target, formulas), judge(target, formulas))
