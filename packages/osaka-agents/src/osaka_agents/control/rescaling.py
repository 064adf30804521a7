"""The scaling law that maps other gravities to the known one, and pre-training that exploits it.

A rigid-body system with `k` times the gravity moves like the original one with `1 / k` times the
actuator forces, but `sqrt(k)` times as fast. Springs, damping, soft contacts and the fixed control
period violate this law to some degree.
"""

import math
from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from osaka_env.utils.seeding import create_rng

FULL_FORCE_PROBABILITY = 0.5
VELOCITY_NOISE, GAIN_NOISE = 0.15, 0.2  # Half-widths of the logarithms of the hidden factors.


def encode_load(load: float, max_load: float) -> float:
    """Map a load, the ratio of gravity to actuator gain, from `[1, max_load]` to `[-1, 1]`."""
    load = min(load, max_load)
    return 2 * math.log(load) / math.log(max_load) - 1 if load > 1 else -1.0


def sample_factors(rng: np.random.Generator, max_load: float) -> tuple[float, float, float]:
    """Sample an episode's load, and its hidden factors on velocities and on actions."""
    is_loaded = max_load > 1 and rng.random() > FULL_FORCE_PROBABILITY
    load = max_load ** rng.random() if is_loaded else 1.0
    speed, gain = np.exp(rng.uniform(-1, 1, 2) * (VELOCITY_NOISE, GAIN_NOISE)).tolist()
    return load, speed, gain


class RandomLoad(gym.Wrapper[Any, Any, Any, Any]):
    """Emulates a stronger gravity in each episode, by dividing the actions by a random load.

    The encoded load is appended to the observations. Velocities and actions also get small hidden
    factors, so that the policy tolerates errors of the scaling law and of the estimate. `Discrete`
    actions are not scaled.

    Args:
        env: A pre-training env.
        is_velocity: A mask of the observation's entries that are velocities.
        max_load: The largest load.
    """

    def __init__(self, env: gym.Env[Any, Any], is_velocity: np.ndarray, max_load: float) -> None:
        super().__init__(env)
        self.observation_space = spaces.Box(-np.inf, np.inf, (len(is_velocity) + 1,), np.float64)
        self._is_velocity, self._max_load = is_velocity, max_load
        self._scales_actions = isinstance(env.action_space, spaces.Box)
        self._rng = create_rng(0, "load")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode with new factors."""
        self._rng = self._rng if seed is None else create_rng(seed, "load")
        self._set_factors(*sample_factors(self._rng, self._max_load))
        obs, info = self.env.reset(seed=seed, options=options)
        return self._convert_obs(obs), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take a step with the scaled action."""
        if self._scales_actions:
            space: Any = self.action_space
            action = np.minimum(np.maximum(action * self._action_factor, space.low), space.high)
        obs, reward, terminated, truncated, info = self.env.step(action)
        return self._convert_obs(obs), reward, terminated, truncated, info

    def state_dict(self) -> dict[str, Any]:
        """Return the state of the env, the generator and the episode's factors."""
        env_state = self.env.get_wrapper_attr("state_dict")()
        return {"env": env_state, "rng": self._rng.bit_generator.state, "factors": self._factors}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a value that `state_dict` returned."""
        self.env.get_wrapper_attr("load_state_dict")(state["env"])
        self._rng.bit_generator.state = state["rng"]
        self._set_factors(*state["factors"])

    def _set_factors(self, load: float, speed: float, gain: float) -> None:
        self._factors, self._action_factor = [load, speed, gain], gain / load
        self._obs_factors = np.where(self._is_velocity, speed, 1.0)
        self._context = [encode_load(load, self._max_load)]

    def _convert_obs(self, obs: np.ndarray) -> np.ndarray:
        return np.concatenate([obs * self._obs_factors, self._context])
