"""The deterministic action of a default on-policy network, without the overhead of `predict`."""

from typing import Any

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor

from osaka_agents.control.dynamics import is_vector
from osaka_agents.control.numpy_mlp import LAYER_TYPES, NumpyMlp


class NumpyActor:
    """Maps one observation to the action of a `policy` for which `is_supported` holds."""

    def __init__(self, policy: Any) -> None:
        self._network, self._space = NumpyMlp(_list_modules(policy)), policy.action_space

    @staticmethod
    def is_supported(policy: Any) -> bool:
        """Return whether `policy` is a multilayer perceptron on the CPU, with plain outputs."""
        return (
            type(policy) is ActorCriticPolicy
            and type(policy.pi_features_extractor) is FlattenExtractor
            and policy.device.type == "cpu"
            and not policy.squash_output
            and is_vector(policy.observation_space)
            and (is_vector(policy.action_space) or type(policy.action_space) is spaces.Discrete)
            and all(type(module) in LAYER_TYPES for module in _list_modules(policy))
        )

    def __call__(self, obs: np.ndarray) -> Any:
        """Return the most probable action, or the clipped mean."""
        outputs, space = self._network(np.asarray(obs, np.float32)), self._space
        if type(space) is spaces.Discrete:
            return outputs.argmax()
        return np.minimum(np.maximum(outputs, space.low), space.high)


def _list_modules(policy: Any) -> list[Any]:
    return [*policy.mlp_extractor.policy_net, policy.action_net]
