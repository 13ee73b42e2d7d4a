import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.nn import GATConv

from resgat.models import GraphAttention
from resgat.models.networks import attention


def pair(seed, scale=1.0, dtype=torch.float64):
    torch.manual_seed(seed)
    ours, theirs = GraphAttention(7, 5, heads=3).to(dtype), GATConv(7, 5, heads=3).to(dtype)
    with torch.no_grad():
        ours.bias.normal_()
        ours.att_src *= scale
        ours.att_dst *= scale
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def complete(groups):
    return (groups[:, None] == groups).nonzero().T


def assert_same(ours, theirs, x, found, expected, **tolerance):
    assert_close(found, expected, **tolerance)
    weights = torch.randn_like(expected)
    for name in ("x", *dict(ours.named_parameters())):
        mine, reference = (x if name == "x" else layer.get_parameter(name) for layer in (ours, theirs))
        assert_close(
            torch.autograd.grad((found * weights).sum(), mine, retain_graph=True),
            torch.autograd.grad((expected * weights).sum(), reference, retain_graph=True),
            **tolerance,
        )


@pytest.fixture(params=["fused", "tensors"])
def _either_path(request, monkeypatch):
    """The tensor path serves GPUs; here it runs on the CPU."""
    if request.param == "tensors":
        monkeypatch.setattr(attention, "COMPILED_FOR", [])


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("scale", [0.0, 1.0, 30.0, 3000.0])
@pytest.mark.parametrize(("stocks", "groups"), [(1, 1), (2, 1), (60, 1), (60, 7)])
def test_outputs_and_gradients_agree_with_gatconv(scale, stocks, groups):
    ours, theirs = pair(0, scale)
    x = torch.randn(stocks, 7, dtype=torch.float64)
    x[-1] = x[0]
    x.requires_grad_()
    codes = torch.randint(groups, (stocks,))
    found = ours(x, groups=codes) if groups > 1 else ours(x)
    assert_same(ours, theirs, x, found, theirs(x, complete(codes)))


@pytest.mark.usefixtures("_either_path")
@pytest.mark.parametrize("scale", [1.0, 100.0])
def test_float32_agrees_too(scale):
    ours, theirs = pair(1, scale, torch.float32)
    x = torch.randn(200, 7, requires_grad=True)
    tolerance = 1e-4 * scale
    assert_same(ours, theirs, x, ours(x), theirs(x, complete(torch.zeros(200))), atol=tolerance, rtol=tolerance)


@pytest.mark.usefixtures("_either_path")
def test_padding_takes_no_part():
    ours, theirs = pair(2)
    mask = torch.rand(4, 20) < torch.tensor([[1.0], [0.5], [0.0], [0.2]])
    x = torch.randn(4, 20, 7, dtype=torch.float64).masked_fill(~mask[..., None], torch.nan).requires_grad_()
    found = ours(x, mask)
    assert not found[~mask].any()
    assert_same(ours, theirs, x, found[mask], theirs(x[mask], complete(mask.nonzero()[:, 0])))


@given(st.integers(0, 1000), st.integers(1, 30))
def test_the_order_of_stocks_does_not_matter(seed, stocks):
    ours, _ = pair(seed)
    x, order = torch.randn(stocks, 7, dtype=torch.float64), torch.randperm(stocks)
    assert_close(ours(x)[order], ours(x[order]))


def test_edges_and_no_edges_use_the_same_parameters():
    ours, theirs = pair(3)
    x, codes = torch.randn(20, 7, dtype=torch.float64, requires_grad=True), torch.randint(3, (20,))
    assert_same(ours, ours, x, ours.along_edges(x, complete(codes)), ours(x, groups=codes))
    assert_close(ours.alone(x), theirs(x, torch.empty(2, 0, dtype=torch.long)))
