"""Sparse coding of the inputs: a = argmin |f - D a|^2 + penalty |a|_1, with D learned together with the policy."""

import torch
from torch import Tensor, nn

ITERATIONS = 200
DAMPING = 0.01
"""Added to D_S' D_S. A few rows have nearly parallel atoms, and their exact gradients would drown all the others."""


@torch.no_grad()
def lasso(signals: Tensor, dictionary: Tensor, penalty: float, iterations: int = ITERATIONS) -> Tensor:
    """ADMM on all rows of `signals` at once. They share one matrix inverse."""
    inverse = torch.linalg.inv(2 * dictionary.T @ dictionary + torch.eye(dictionary.shape[1]))
    fit = 2 * signals @ dictionary
    codes, dual = torch.zeros_like(fit), torch.zeros_like(fit)
    for _ in range(iterations):
        dense = (fit + codes - dual) @ inverse + dual
        codes = nn.functional.softshrink(dense, penalty)
        dual = dense - codes
    return codes


def sparse_code(
    signals: Tensor, dictionary: Tensor, penalty: float, iterations: int = ITERATIONS, damping: float = DAMPING
) -> Tensor:
    """The lasso's solution, with the gradient of its closed form on the active set S.

    a_S = (D_S' D_S)^-1 (D_S' f - penalty / 2 sign(a_S))
    """
    codes = lasso(signals, dictionary, penalty, iterations)
    if not torch.is_grad_enabled():
        return codes
    # A row with more active atoms than features has not converged: its system is singular, and it gives no gradient.
    settled = (codes != 0).sum(-1, keepdim=True) <= len(dictionary)
    active, dictionary = ((codes != 0) & settled).double(), dictionary.double()
    gram = dictionary.T @ dictionary * active[..., None] * active[..., None, :] + torch.diag_embed(1 + damping - active)
    # At the solution this residual is 0, so solving for it adds the closed form's gradient and next to no value.
    residual = active * ((signals.double() - codes.double() @ dictionary.T) @ dictionary - penalty / 2 * codes.sign())
    step = torch.linalg.solve(gram.detach(), residual).to(codes.dtype)
    return codes + (step - step.detach())


class SparseCoder(nn.Module):
    def __init__(self, features: int, atoms: int, penalty: float) -> None:
        super().__init__()
        self.penalty = penalty
        self.atoms = nn.Parameter(nn.functional.normalize(torch.randn(features, atoms), dim=0))

    @property
    def dictionary(self) -> Tensor:
        """Column norms are at most 1, or the penalty could be dodged by growing them."""
        return self.atoms / self.atoms.norm(dim=0).clamp(min=1)

    def forward(self, features: Tensor) -> Tensor:
        return sparse_code(features, self.dictionary, self.penalty)
