"""Rapid Motor Adaptation (Kumar et al., 2021), with the context itself as the latent vector."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field

from osaka_agents.common.presets import Presets
from osaka_agents.common.settings import SearchSpace
from osaka_agents.control.conditioned_agent import ConditionedAgent, ConditionedSettings
from osaka_agents.control.history_estimator import HistoryEstimator
from osaka_agents.control.sb3_agents import PPO_PRESET_ROWS
from osaka_agents.control.sb3_base import AllFamiliesSettings
from osaka_env.utils.seeding import draw_seed

ROUND_COUNT = 4
RESET_PROBABILITY = 1 / 300  # At each recorded step, so that the data have more contexts.


@dataclasses.dataclass(frozen=True)
class RmaSettings(ConditionedSettings, AllFamiliesSettings):
    """The settings of `rma`."""

    history: Annotated[int, Field(ge=1, le=1000)] = 50
    """Number of the episode's latest transitions from which the context is estimated."""


class Rma(ConditionedAgent):
    """Rapid Motor Adaptation: the oracle's policy, given an estimate of the context.

    The method is that of Kumar et al. (2021) and Yu et al. (2017). It observes the context of every
    family in pre-training, and learns nothing on the stream. The constructor is that of
    `ConditionedAgent`, with the settings of `RmaSettings`.
    """

    settings: RmaSettings
    settings_type = RmaSettings
    estimator_setting_names = (*ConditionedAgent.estimator_setting_names, "history")
    presets = Presets(default=PPO_PRESET_ROWS)
    search_space: ClassVar[SearchSpace] = {"history": [10, 25, 50, 100, 200]}
    privilege = "context in pre-training"
    _estimator: HistoryEstimator
    _context_bounds: dict[str, list[float]]
    _pending: tuple[np.ndarray, Any] | None = None  # The last observation and action.

    def act(self, obs: np.ndarray) -> Any:
        """Choose an action.

        Args:
            obs: An observation of shape `(obs_size,)`, without the context.

        Returns:
            The policy's deterministic action for the current estimate.

        Raises:
            RuntimeError: If the agent is not pre-trained.
        """
        self._check_pretrained()
        return self._choose_action(obs, self._estimate)

    def observe(self, obs: np.ndarray, reward: float, terminated: bool, truncated: bool) -> None:
        """Add the transition to the history, which is cleared at the end of an episode.

        Args:
            obs: The next observation, of shape `(obs_size,)`.
            reward: The reward of the last action. It is not used.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode reached its time limit.
        """
        if self._pending is not None:
            self._add_transition(obs, is_done=terminated or truncated)

    def diagnostics(self) -> dict[str, float]:
        """Report on the last step.

        Returns:
            For each context parameter, such as `gravity`, its estimate as `gravity_estimate`.
        """
        pairs = zip(self._context_bounds.items(), self._last_estimate.tolist(), strict=True)
        return {
            f"{key}_estimate": low + (high - low) * (x + 1) / 2 for (key, (low, high)), x in pairs
        }

    def _choose_action(self, obs: np.ndarray, context: np.ndarray) -> Any:
        action = self._policy.act(np.concatenate([obs, context]))
        self._pending = (np.array(obs), action)
        return action

    def _add_transition(self, next_obs: np.ndarray, *, is_done: bool) -> np.ndarray:
        """Update the estimate, and return the encoded transition."""
        assert self._pending is not None
        (obs, action), self._pending = self._pending, None
        command: Any = spaces.flatten(self._action_space, action)
        transition = np.concatenate([obs, command, next_obs - obs])
        terms = self._estimator.compute_terms(transition)
        self._terms[self._step_count % len(self._terms)] = terms
        self._step_count += 1
        self._update_estimate()
        self._last_estimate = self._estimate
        if is_done:
            self._terms[:] = 0
            self._update_estimate()
        return transition

    def _update_estimate(self) -> None:
        # The policy has only been trained on contexts in this range.
        self._estimate = self._estimator.combine_terms(self._terms).clip(-1, 1)

    def _train_estimator(self, env: Any, rng: np.random.Generator) -> None:
        """After the first round, act on the estimate, so that its own errors are in the data."""
        if not env.has_wrapper_attr("context_bounds"):
            raise TypeError("rma pre-trains on envs with ShowContext: use osaka_agents.pretrain")
        bounds, settings = env.get_wrapper_attr("context_bounds"), self.settings
        if not bounds:
            raise ValueError("rma has no context to estimate: every parameter is constant")
        self._create_estimator({key: list(pair) for key, pair in bounds.items()}, draw_seed(rng))
        steps: list[tuple[np.ndarray, int, np.ndarray]] = []
        step_count = -(-settings.estimator_steps // ROUND_COUNT)
        update_count = -(-settings.estimator_updates // ROUND_COUNT)
        for index in range(ROUND_COUNT):
            episode = steps[-1][1] + 1 if steps else 0
            self._reset_state()
            obs, _ = env.reset()
            for _ in range(step_count):
                obs, context = np.split(obs, [self._obs_size])
                action = self._choose_action(obs, self._estimate if index else context)
                obs, _, terminated, truncated, _ = env.step(action)
                is_done = terminated or truncated or rng.random() < RESET_PROBABILITY
                transition = self._add_transition(obs[: self._obs_size], is_done=is_done)
                steps.append((transition, episode, context))
                if is_done:
                    (obs, _), episode = env.reset(), episode + 1
            columns = (np.array(column, np.float32) for column in zip(*steps, strict=True))
            transitions, episodes, contexts = map(torch.from_numpy, columns)
            if index == 0:
                self._estimator.network.fit_statistics(transitions)
            self._estimator.fit(transitions, episodes, contexts, update_count, rng)

    def _create_estimator(self, context_bounds: dict[str, list[float]], seed: int = 0) -> None:
        size = 2 * self._obs_size + spaces.flatdim(self._action_space)
        self._context_bounds = context_bounds
        self._estimator = HistoryEstimator(size, len(context_bounds), self.settings.history, seed)

    def _export_pretrained_state(self) -> dict[str, Any]:
        bounds = [[key, *pair] for key, pair in self._context_bounds.items()]
        return {"estimator": dict(self._estimator.state_dict()), "context_bounds": bounds}

    def _restore_pretrained_state(self, state: Mapping[str, Any]) -> None:
        self._create_estimator({key: pair for key, *pair in state["context_bounds"]})
        self._estimator.load_state_dict(state["estimator"])

    def _reset_state(self) -> None:
        self._terms = np.zeros((self.settings.history, 2, len(self._context_bounds)))
        self._step_count, self._pending = 0, None
        self._update_estimate()
        self._last_estimate = self._estimate

    def _export_stream_state(self) -> dict[str, Any] | None:
        return {"terms": self._terms, "step_count": self._step_count} if self._step_count else None

    def _restore_stream_state(self, state: Mapping[str, Any]) -> None:
        self._terms, self._step_count = state["terms"], state["step_count"]
        self._update_estimate()
