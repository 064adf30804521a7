"""A network on standardised transitions, and its training loop."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from osaka_agents.backend.devices import seed_torch_generators
from osaka_agents.control.numpy_mlp import NumpyMlp

WIDTH = 128
LEARNING_RATE = 0.003
MAX_STANDARD_SCORE = 10.0
MAX_GRADIENT_NORM = 5.0


class TransitionNetwork(nn.Module):
    """Standardises and clips its inputs, and applies two hidden layers.

    Args:
        input_size: The number of inputs.
        output_size: The number of outputs.
        seed: The seed of the initial weights.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, input_size: int, output_size: int, seed: int = 0) -> None:
        super().__init__()
        with seed_torch_generators(seed, torch.device("cpu")):
            hidden = (nn.Linear(input_size, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH), nn.ReLU())
            self.layers = nn.Sequential(*hidden, nn.Linear(WIDTH, output_size))
        self.register_buffer("mean", torch.zeros(input_size))
        self.register_buffer("std", torch.ones(input_size))
        self._numpy_layers = NumpyMlp(list(self.layers))

    def fit_statistics(self, x: Tensor) -> None:
        """Standardise later inputs as the `(examples, input_size)` tensor `x`."""
        self.mean, self.std = x.mean(dim=0), compute_scale(x)

    def forward(self, x: Tensor) -> Tensor:
        """Map `(..., input_size)` to `(..., output_size)`."""
        scores = ((x - self.mean) / self.std).clamp(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)
        outputs: Tensor = self.layers(scores)
        return outputs

    def predict(self, x: np.ndarray) -> np.ndarray:
        """Do what `forward` does, in NumPy."""
        scores = (x.astype(np.float32) - self.mean.numpy()) / self.std.numpy()
        return self._numpy_layers(scores.clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE))


def compute_scale(x: Tensor) -> Tensor:
    """Return the standard deviation of each column of `x`, or 1 for a constant column."""
    std = x.std(dim=0, correction=0)
    return torch.where(std > 1e-8, std, 1.0)


def minimize_loss(module: nn.Module, compute_loss: Callable[[], Any], update_count: int) -> None:
    """Train `module` by Adam, with a learning rate that decreases linearly to 0."""
    optimizer = torch.optim.Adam(module.parameters(), LEARNING_RATE, fused=True)
    for update in range(update_count):
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - update / update_count)
        optimizer.zero_grad()
        compute_loss().backward()
        nn.utils.clip_grad_norm_(module.parameters(), MAX_GRADIENT_NORM)
        optimizer.step()
