import pytest

from resgat.core.errors import InputError, needing


@pytest.mark.parametrize(
    ("extra", "missing", "packages"),
    [("tushare", "six", "tushare six"), ("ppo", "stable_baselines3", "stable-baselines3"), ("ray", "ray", "ray")],
)
def test_a_missing_extra_names_all_that_it_takes(extra, missing, packages):
    with pytest.raises(InputError) as refusal, needing(extra, "This"):
        raise ModuleNotFoundError(name=missing)
    assert str(refusal.value) == f"This cannot import {missing}. Install it with: pip install {packages}"
