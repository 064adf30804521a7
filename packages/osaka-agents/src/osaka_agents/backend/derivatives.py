"""Reverse-mode derivatives of functions of one tensor."""

import contextlib
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel


def compute_vjp(
    function: Callable[[Tensor], Tensor], point: Tensor
) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Return `function(point)`, and its vector-Jacobian product at `point`.

    If `point` requires a gradient, as in a second-order inner loop, both are differentiable.
    """
    is_nested = point.requires_grad
    if not is_nested:
        point = point.detach().requires_grad_()
    # The fused attention kernels have no second derivative.
    attention = sdpa_kernel(SDPBackend.MATH) if is_nested else contextlib.nullcontext()
    with torch.enable_grad(), attention:
        value = function(point)

    def vjp(gradient: Tensor) -> Tensor:
        return torch.autograd.grad(value, point, gradient, create_graph=is_nested)[0]

    return value if is_nested else value.detach(), vjp


def compute_value_and_gradient(
    function: Callable[[Tensor], Tensor], point: Tensor
) -> tuple[Tensor, Tensor]:
    """Return `function(point)`, which has one loss for each seed, and each seed's gradient."""
    value, vjp = compute_vjp(function, point)
    return value, vjp(torch.ones_like(value))
