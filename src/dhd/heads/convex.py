"""Fitting the few weights of a softmax over given scores."""

import torch
from torch import Tensor

_NEWTON_STEPS = 12
_HALVINGS = 20


def fit_softmax(
    scores: Tensor, target: Tensor, shares: Tensor, start: Tensor, penalty: Tensor
) -> Tensor:
    """The (K,) weights that make `softmax(scores @ weights)` likeliest, by Newton's method.

    Args:
        scores: (N, choices, K).
        target: (N,) each case's right choice, or (N, choices) a distribution over them.
        shares: (N,) each case's weight in the loss.
        start: (K,) the weights to start from.
        penalty: (K,) how strongly each is held there, by `penalty / 2 (weight - start)^2`.
    """
    if target.ndim == 1:
        target = torch.zeros_like(scores[..., 0]).scatter_(1, target[:, None], 1.0)
    wanted = shares @ (target[:, None] @ scores)[:, 0]

    def loss(weights: Tensor) -> Tensor:
        fit = shares @ (scores @ weights).logsumexp(1) - wanted @ weights
        return fit + penalty @ (weights - start).square() / 2

    weights = start
    for _ in range(_NEWTON_STEPS):
        p = (scores @ weights).softmax(1)
        expected = p[:, None] @ scores  # (N, 1, K)
        gradient = shares @ expected[:, 0] - wanted + penalty * (weights - start)
        spread = ((scores - expected) * (p * shares[:, None]).sqrt()[..., None]).flatten(0, 1)
        step = torch.linalg.solve(spread.T @ spread + penalty.diag(), gradient)
        before = loss(weights)
        tries = (weights - step / 2**i for i in range(_HALVINGS))
        weights = next((tried for tried in tries if loss(tried) <= before), weights)
        if gradient @ step < 1e-5:
            break
    return weights
