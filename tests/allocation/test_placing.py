import math

from hypothesis import given
from hypothesis import strategies as st

from resgat.allocation.placing import pieces
from resgat.data.markets import CHINA

LARGEST = {"600000.SH": 1_000_000, "300001.SZ": 300_000, "688001.SH": 100_000, "920001.BJ": 1_000_000}


@given(st.sampled_from(sorted(LARGEST)), st.integers(1, 12), st.integers(-250, 250))
def test_pieces_are_the_fewest_that_can_be_placed(symbol, multiple, excess):
    shares, (board,) = multiple * LARGEST[symbol] + excess, CHINA.boards_of([symbol])
    sizes = pieces(shares, board)
    assert sum(sizes) == shares and len(sizes) == math.ceil(shares / LARGEST[symbol])
    assert all(board.min_lot <= size <= LARGEST[symbol] for size in sizes)
    assert not any(size % board.lot_step for size in sizes[:-1])
