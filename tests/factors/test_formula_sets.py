from datetime import date
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from resgat.data import InputError
from resgat.factors import FactorSettings, compute
from resgat.factors.features import formula_texts, parse_factors
from resgat.factors.formula import parse
from resgat.factors.formula_sets import FormulaSet, formula_set, read_set, refuse_seen_days
from resgat.pipeline import load_config
from tests.build import bars_of

GAP = "(open / delay(close, 1))"


def written(text, name="mine.toml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return name


def test_a_formula_names_another_in_any_order_or_a_shipped_one(market):
    named = compute(market.bars, {"calm": "-stddev(GAP, 5) + momentum_5", "gap": GAP})
    spelt_out = compute(market.bars, {"calm": f"-stddev({GAP}, 5) + (close / delay(close, 5) - 1)", "gap": GAP})
    assert_frame_equal(named, spelt_out, check_exact=True)


def test_an_input_or_a_column_comes_before_a_formula_of_its_name():
    nodes = parse_factors(FactorSettings(sets=[], formulas={"roe": "rank(roe)", "twice": "2 * roe"}), ["roe"])
    assert nodes == {"roe": parse("", "rank(roe)", ["roe"]), "twice": parse("", "2 * roe", ["roe"])}


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        ({"a": "b + 1", "b": "rank(a)"}, "Formula 'b'.*defined by itself: a > b > a"),
        ({"a": "b + 1", "b": "rank(clsoe)"}, "Formula 'b', character 6"),
        ({"a": "momentun_20"}, "Did you mean 'momentum_20'"),
        ({f"f{n}": f"f{n + 1} + f{n + 1}" for n in range(45)} | {"f45": "close"}, "expands to more than"),
        ({f"f{n}": f"f{n + 1}" for n in range(2000)} | {"f2000": "close"}, "nests more than"),
    ],
)
def test_names_that_lead_nowhere_are_refused(formulas, message):
    with pytest.raises(InputError, match=message):
        parse_factors(FactorSettings(sets=[], formulas=formulas), [])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "gb18030"])
def test_a_set_from_a_file_with_a_helper(market, encoding):
    name = written(f'# 隔夜跳空的波动越小越好\r\n_gap = "{GAP}"\r\ncalm = "-stddev(_gap, 5)"\r\n', encoding=encoding)
    assert_frame_equal(compute(market.bars, name), compute(market.bars, {"calm": f"-stddev({GAP}, 5)"}))
    assert list(parse_factors(FactorSettings(sets=[Path(name)], formulas={"x": "calm * _gap"}), [])) == ["calm", "x"]


def test_a_configs_sets_lie_beside_it_and_are_keyed_by_their_text():
    written('a = "momentum_5"', "there/mine.toml")
    settings = load_config(written('factors.sets = ["slow", "mine.toml"]', "there/config.toml")).factors
    assert settings.sets == ["slow", str(Path("there/mine.toml").resolve())]
    before = formula_texts(settings)
    assert "delay(close, 5)" in str(before[-1])
    assert formula_texts(settings.changed(sets=["slow", written('a = "momentum_5" # Moved')])) == before
    written('a = "momentum_5 + 1"', "there/mine.toml")
    assert formula_texts(settings) != before


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = close", "not valid TOML"),
        ("a = 1", "'a' is not a formula"),
        ('[formulas]\na = "close"', "'formulas' is not a formula"),
        ('a = "close"\n[mining]\ntried = 5', "needs the last day"),
        ('[mining]\nlast_day = 2019-12-31\nb = "open"', "Move it above"),
    ],
)
def test_a_wrong_file_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_set(written(text))


def test_a_mined_set_is_tested_only_after_its_last_day():
    name = written(FormulaSet({"a": "close"}, date(2019, 12, 31)).as_toml(tried=5))
    refuse_seen_days(["slow", name], date(2020, 1, 2))
    with pytest.raises(InputError, match="mined on days up to 2019-12-31"):
        refuse_seen_days(["slow", name], date(2019, 12, 31))


def test_alpha158_is_whole_and_joins_the_other_sets():
    assert len(formula_set("alpha158")) == 158
    assert len(parse_factors(FactorSettings(sets=["alpha101", "slow", "alpha158"]), [])) == 101 + 194 + 158


def test_compute_takes_the_users_columns_from_the_bars_and_from_frames_beside_them():
    bars = bars_of({"A": [10, 11, 12]}).with_columns(Flag=pl.Series([True, False, True]), Staff=pl.Series([5, 6, 7]))
    extras = pd.DataFrame({"date": pd.to_datetime(["2021-03-02"]), "symbol": ["A"], "Mood": [0.5]})
    statements = pd.DataFrame({"symbol": ["A"], "period": ["2020-12-31"], "announced": ["2021-03-02"], "equity": [9]})
    formulas = {"a": "flag * staff", "b": "mood", "c": "equity"}
    found = compute(bars.to_pandas(), formulas, extras=extras, fundamentals=statements)
    assert found.drop("date", "symbol").rows() == [(5, None, None), (0, 0.5, None), (7, 0.5, 9)]
