from dataclasses import dataclass, field

import numpy as np
from numpy.testing import assert_array_equal

from resgat.core.state import ByStock, ScoresByStock, restore_state, save_state


@dataclass
class Inner:
    scores: ScoresByStock
    counts: dict[str, int] = field(default_factory=dict)


@dataclass
class Outer:
    shares: ByStock
    inner: Inner
    total: float = 0.0
    name: str = ""


def test_a_state_is_restored_by_symbol_after_stocks_have_joined_and_left(tmp_path):
    saved = Outer(np.array([1.0, 2, 3]), Inner(np.array([[4.0, 5, 6]]), {"solved": 7}), 0.1, "mine")
    save_state(saved, ["A", "B", "C"], tmp_path / "state")
    restore_state(restored := Outer(np.zeros(3), Inner(np.zeros(3))), ["AA", "C", "A"], tmp_path / "state")
    assert_array_equal(restored.shares, [0, 3, 1])
    assert_array_equal(restored.inner.scores, [[np.nan, 6, 4]])
    assert (restored.inner.counts, restored.total, restored.name) == ({"solved": 7}, 0.1, "mine")
