import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resgat.data import InputError
from resgat.factors.features import FactorSettings, parse_factors
from resgat.factors.formula import parse


@pytest.mark.parametrize(
    ("formula", "at", "message"),
    [
        ("rank(clsoe)", "clsoe", "Did you mean 'close'"),
        ("1 + corelation(open, close, 5)", "corelation", "Did you mean 'correlation'"),
        ("1 + sum(close)", "sum", r"write it as sum\(x, d\)"),
        ("delay(close, -1)", "-1", "looks only back"),
        ("delta(close, -1)", "-1", "looks only back"),
        ("mean(close, 0.5)", "0.5", "a window is"),
        ("sum(close, volume)", "volume", "a window is"),
        ("stddev(close, 1)", "1", "from 2"),
        ("sum(close, 1e9)", "1e9", "to 2520"),
        ("max(close, 0)", "0", "a number here is a window"),
        ("close $ open", "$", "cannot stand here"),
        ("mean($close, 5)", "$", "Write close, not"),
        ("Ref(close, 5)", "Ref", "Did you mean 'delay'"),
        ("close + * open", "*", "cannot stand here"),
        ("indneutralize(close, open)", "open", "IndClass.sector"),
        ("rank(IndClass.sector)", "IndClass", "second argument of indneutralize"),
        ("quantile(close, 5, 80)", "80", "a share from 0 to 1"),
        ("quantile(close, 0.8, 0.2)", "0.8", "a window is"),
        ("__import__(os)", "__import__", "not an operator"),
    ],
)
def test_an_error_points_at_its_place(formula, at, message):
    with pytest.raises(InputError, match=f"Formula 'mine'.*{message}") as error:
        parse("mine", formula)
    *_, shown, pointer = str(error.value).splitlines()
    assert shown[pointer.index("^") :].startswith(at)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("rank(close", "ends too early"),
        ("", "ends too early"),
        ("close + " * 1000 + "1", "longer than"),
        ("abs(" * 500 + "close" + ")" * 500, "nests more than"),
        ("skew(" * 9 + "close" + ", 5)" * 9, "expands to more than"),
        ("delta(" * 12 + "close" + ", 5)" * 12 + " + delta(" * 4 + "delta(" * 12 + "close" + ", 5)" * 16, "expands"),
    ],
)
def test_limits(formula, message):
    with pytest.raises(InputError, match=message):
        parse("mine", formula)


@given(st.lists(st.sampled_from([*"()+-*/^?:,<. ", "close", "rank", "sum", "5", "adv0", "||", "é"]), max_size=12))
def test_any_text_parses_or_gets_a_message(pieces):
    with contextlib.suppress(InputError):
        assert parse("mine", "".join(pieces)).size >= 1


def test_the_users_factors_join_the_shipped_ones():
    settings = FactorSettings(sets=["alpha101"], alpha_windows=[1, 5], columns=["pe"], formulas={"value": "1 / pe"})
    names = list(parse_factors(settings, ["pe"]))
    assert names[:2] == ["alpha001", "alpha001_smooth5"] and names[202:] == ["pe", "value"]
    with pytest.raises(InputError, match="Did you mean 'pe_ttm'"):
        parse_factors(FactorSettings(columns=["pettm"]), ["pe_ttm"])
    with pytest.raises(InputError, match="Two factors are named"):
        parse_factors(FactorSettings(formulas={"alpha001": "close"}), [])
