"""The base class of agents that estimate the context, and give it to a PPO policy."""

import copy
import dataclasses
import functools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from osaka_agents.common.settings import Count
from osaka_agents.control.dynamics import is_vector
from osaka_agents.control.sb3_agents import Ppo, PpoSettings
from osaka_agents.control.sb3_base import Sb3PretrainingSettings
from osaka_agents.storage.checkpoints import NO_CHECKPOINT, Checkpoint
from osaka_env import MakeEnv
from osaka_env.utils.seeding import create_rng, draw_seed


@dataclasses.dataclass(frozen=True)
class ConditionedSettings(Sb3PretrainingSettings):
    """The settings of the policy's pre-training, as for `ppo`, and of the estimator's."""

    estimator_steps: Count = 60_000
    """Number of env steps that are recorded with the trained policy, to train the estimator."""
    estimator_updates: Count = 4000
    """Total number of gradient updates of the estimator."""


class ConditionedAgent(ABC):
    """Pre-trains a policy that observes a context, and then an estimator of that context.

    The networks are small, so they run on the CPU.

    Args:
        observation_space: A one-dimensional `Box`.
        action_space: `Discrete`, or a one-dimensional `Box`.
        seed: Seeds pre-training, unless that is shared.
        device: Unused.
        **settings: The fields of `settings_type`.

    Raises:
        TypeError: If a space is not supported.
        ValueError: If a setting is invalid.
    """

    settings_type: type[ConditionedSettings] = ConditionedSettings
    estimator_setting_names: tuple[str, ...] = ("estimator_steps", "estimator_updates")
    device = "cpu"

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        seed: int = 0,
        device: str = "cpu",
        **settings: Any,
    ) -> None:
        self.settings = config = self.settings_type.from_mapping(settings)
        has_plain_actions = is_vector(action_space) or isinstance(action_space, spaces.Discrete)
        if not (is_vector(observation_space) and has_plain_actions):
            raise TypeError(
                "this agent needs a control env with vector observations, and vector or Discrete "
                f"actions, got {observation_space} and {action_space}"
            )
        self._obs_size, self._action_space = spaces.flatdim(observation_space), action_space
        names = {field.name for field in dataclasses.fields(PpoSettings)}
        shared = {name: value for name, value in vars(config).items() if name in names}
        self._create_policy = functools.partial(
            Ppo, observation_space, action_space, seed, **shared
        )
        self._policy = self._create_policy(mode="oracle")
        self.needs_pretraining = True

    @property
    def pretraining_settings(self) -> dict[str, Any]:
        """The settings that determine pre-training."""
        own, policy = vars(self.settings), self._policy.pretraining_settings
        values = {name: value for name, value in policy.items() if name in own}
        return values | {name: own[name] for name in self.estimator_setting_names}

    @property
    def pretraining_steps(self) -> int:
        """The planned number of env steps in pre-training."""
        return self._policy.pretraining_steps + self.settings.estimator_steps

    def pretrain(self, make_env: MakeEnv, checkpoint: Checkpoint = NO_CHECKPOINT) -> None:
        """Train the policy and the estimator from scratch.

        Args:
            make_env: Builds the pre-training envs.
            checkpoint: Saves the policy's training state, and resumes from it. The estimator's
                shorter training starts again.
        """

        def make_wrapped_env(phase: Any, num_envs: int | None = None) -> Any:
            return self._wrap_pretraining_env(make_env(phase))

        self._policy.pretrain(make_wrapped_env, checkpoint, self._initialize_model)
        rng = create_rng(self.pretraining_settings["pretrain_seed"], "estimator")
        env = make_wrapped_env("pretrain")
        env.reset(seed=draw_seed(rng))
        self._train_estimator(env, rng)
        self._reset_state()
        self.needs_pretraining = False

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            The policy, the estimator and, after the first step, the state on the stream.
        """
        self._check_pretrained()
        parts = self._export_pretrained_state() | {"stream": self._export_stream_state()}
        return {"policy": self._policy.state_dict(), **copy.deepcopy(parts)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.
        """
        self._policy.load_state_dict(state["policy"])
        self._restore_pretrained_state(state)
        self._reset_state()
        if state["stream"] is not None:
            self._restore_stream_state(copy.deepcopy(state["stream"]))
        self.needs_pretraining = False

    def _check_pretrained(self) -> None:
        if self.needs_pretraining:
            raise RuntimeError("this agent is not pre-trained yet: use osaka_agents.evaluate")

    def _initialize_model(self, model: Any) -> None:  # noqa: B027 (optional)
        """Change the policy's Stable-Baselines3 model before it is trained."""

    def _wrap_pretraining_env(self, env: Any) -> Any:
        """Return an env whose observations end with the context that the policy receives."""
        return env

    @abstractmethod
    def _train_estimator(self, env: Any, rng: np.random.Generator) -> None:
        """Train a new estimator, on rollouts of the policy in the wrapped `env`."""

    @abstractmethod
    def _export_pretrained_state(self) -> dict[str, Any]:
        """Return what pre-training produces, apart from `_policy`."""

    @abstractmethod
    def _restore_pretrained_state(self, state: Mapping[str, Any]) -> None: ...

    @abstractmethod
    def _reset_state(self) -> None:
        """Reset all that is learned on the stream."""

    @abstractmethod
    def _export_stream_state(self) -> dict[str, Any] | None:
        """Return what `_reset_state` resets, or `None` if it is unchanged."""

    @abstractmethod
    def _restore_stream_state(self, state: Mapping[str, Any]) -> None: ...
