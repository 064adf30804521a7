"""Multilayer perceptrons that train in torch and run in NumPy.

A control agent evaluates one small input at each step, which takes torch several times as long.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import nn

type _Layer = Callable[[np.ndarray], np.ndarray]

_ACTIVATIONS: dict[type, _Layer] = {nn.Tanh: np.tanh, nn.ReLU: lambda x: np.maximum(x, 0)}
LAYER_TYPES = (nn.Linear, *_ACTIVATIONS)


class NumpyMlp:
    """Applies CPU `modules` of `LAYER_TYPES` in order, to float32 arrays.

    It shares the modules' memory, so it follows optimiser steps and `load_state_dict`.
    """

    def __init__(self, modules: Sequence[nn.Module]) -> None:
        self._modules = modules
        self._layers = [
            _convert_linear(module) if isinstance(module, nn.Linear) else _ACTIVATIONS[type(module)]
            for module in modules
        ]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Map `(..., inputs)` to `(..., outputs)`."""
        for layer in self._layers:
            x = layer(x)
        return x

    def __reduce__(self) -> tuple[Any, ...]:
        """Make a copy share the memory of the copied modules."""
        return type(self), (self._modules,)


def _convert_linear(module: nn.Linear) -> _Layer:
    weight, bias = module.weight.detach().numpy().T, module.bias.detach().numpy()
    return lambda x: x.dot(weight) + bias
