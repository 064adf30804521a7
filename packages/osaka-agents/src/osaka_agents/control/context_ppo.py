"""`context-ppo`: a policy that adapts to gravities which it never saw in pre-training."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces

from osaka_agents.common.settings import SearchSpace
from osaka_agents.control.acceleration_model import MAX_VELOCITIES, AccelerationModel
from osaka_agents.control.conditioned_agent import ConditionedAgent
from osaka_agents.control.context_filter import ContextFilter
from osaka_agents.control.context_ppo_settings import PRESETS, ContextPpoSettings
from osaka_agents.control.rescaling import RandomLoad, encode_load, sample_factors
from osaka_agents.control.strength_bandit import StrengthBandit
from osaka_agents.control.warm_start import copy_policy
from osaka_agents.storage.checkpoints import NO_CHECKPOINT, Checkpoint
from osaka_env import MakeEnv
from osaka_env.utils.seeding import draw_seed

HYSTERESIS = 1.4  # The factor on `known_tolerance` while the known family's policy acts.
GRAVITY_RANGE, GAIN_RANGE = (0.1, 3.5), (0.25, 4.0)  # The limits of the estimates that are applied.
OTHER_VELOCITY_SCALE = 0.1  # The factor on the regression's rows, except that of `vertical_index`.
MAX_ACTION_NOISE = 0.6  # In recorded episodes, for actions in [-1, 1].
EVALUATION_FRACTION = 0.2  # The part of `estimator_steps` that measures the return, without noise.


class ContextPpo(ConditionedAgent):
    """Infers the gravity and actuator gain with BONE, and rescales a PPO policy to them.

    It pre-trains on the known family only, and never observes a context.

    Args:
        observation_space: A one-dimensional `Box` of positions and velocities.
        action_space: Forces: a `Box` that is symmetric about 0, or two opposite `Discrete` actions.
        seed: Seeds pre-training, unless that is shared.
        device: Unused. The networks are small, so they run on the CPU.
        **settings: The fields of `ContextPpoSettings`.

    Raises:
        TypeError: If a space is not supported.
        ValueError: If a setting is invalid, or does not fit `observation_space`.
    """

    settings: ContextPpoSettings
    settings_type = ContextPpoSettings
    estimator_setting_names = (
        *ConditionedAgent.estimator_setting_names,
        *("velocity_indices", "max_load", "warm_start", "known_policy_fraction"),
    )
    presets = PRESETS
    search_space: ClassVar[SearchSpace] = {"noise_var": "log(1, 100)", "hazard": "log(1e-5, 0.05)"}
    _model: AccelerationModel
    _return_statistics: list[float]  # The mean and standard deviation in the known family.
    _switch_probability: float | None  # Of the last step, if there was one.
    _is_known: bool  # Whether the known family's policy acts.
    _pending: tuple[np.ndarray, np.ndarray] | None = None  # The last observation and force.

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        seed: int = 0,
        device: str = "cpu",
        **settings: Any,
    ) -> None:
        super().__init__(observation_space, action_space, seed, device, **settings)
        self._is_discrete = action_space == spaces.Discrete(2)
        if not (self._is_discrete or _is_symmetric_box(action_space)):
            raise TypeError(
                "context-ppo needs actions that are forces: a bounded Box that is symmetric about "
                f"0, or Discrete(2), got {action_space}"
            )
        self._max_load = 1.0 if self._is_discrete else self.settings.max_load
        self._known_policy = self._create_policy(mode="frozen")
        size = self._obs_size
        indices = self.settings.velocity_indices or range(size // 2, size)
        if max(indices) >= size:
            raise ValueError(f"velocity_indices={indices} exceeds the observation's size {size}")
        self._is_velocity = np.isin(np.arange(size), indices)
        if (count := self._is_velocity.sum()) > (limit := min(size - 1, MAX_VELOCITIES)):
            raise ValueError(f"velocity_indices selects {count} entries, over the limit of {limit}")
        is_vertical = np.flatnonzero(self._is_velocity) == (index := self.settings.vertical_index)
        if index is not None and not is_vertical.any():
            raise ValueError(f"vertical_index={index} is not among the velocities {list(indices)}")
        self._row_scales = np.where(is_vertical | (index is None), 1, OTHER_VELOCITY_SCALE)

    @property
    def pretraining_steps(self) -> int:
        """The planned number of env steps in pre-training."""
        return super().pretraining_steps + self.settings.pretrain_steps

    def pretrain(self, make_env: MakeEnv, checkpoint: Checkpoint = NO_CHECKPOINT) -> None:
        """Train the known family's policy, the rescalable policy and the dynamics model.

        Args:
            make_env: Builds the pre-training envs.
            checkpoint: Saves the policies' training state, and resumes from it.
        """
        saved = checkpoint.load() or {}
        if "known_policy" in saved:
            self._known_policy.load_state_dict(saved["known_policy"])
        else:
            self._known_policy.pretrain(make_env, checkpoint.create_child(dict, saved.get("part")))
            saved = {}
        state = {"known_policy": self._known_policy.state_dict()}
        super().pretrain(make_env, checkpoint.create_child(lambda: state, saved.get("part")))

    def act(self, obs: np.ndarray) -> Any:
        """Choose an action.

        Args:
            obs: An observation of shape `(obs_size,)`.

        Returns:
            A policy's deterministic action, rescaled to the estimated gravity and gain.

        Raises:
            RuntimeError: If the agent is not pre-trained.
        """
        self._check_pretrained()
        log_gravity, log_gain, strength = self._adaptation
        if self._is_known:
            action = self._known_policy.act(obs)
        else:
            speed = math.exp(strength * log_gravity / 2)
            action = self._compute_action(obs, speed, math.exp(strength * (log_gravity - log_gain)))
        if self._filter.estimate[1] < 0:
            action = 1 - action if self._is_discrete else -action
        self._pending = (np.array(obs), self._to_force(action))
        return action

    def observe(self, obs: np.ndarray, reward: float, terminated: bool, truncated: bool) -> None:
        """Update the context's posterior and, at the end of an episode, the bandit.

        Args:
            obs: The next observation, of shape `(obs_size,)`.
            reward: The reward of the last action.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode reached its time limit.
        """
        if self._pending is None:
            return
        (x, y), self._pending = self._model.compute_regression(*self._pending, obs), None
        self._filter.add_transition(x * self._row_scales[:, None], y * self._row_scales)
        self._switch_probability = self._filter.compute_switch_probability()
        self._episode_sums += (self._adaptation[0], self._adaptation[2], reward, 1)
        if terminated or truncated:
            log_gravity, strength, episode_return, count = self._episode_sums.tolist()
            if not self._is_known:
                self._bandit.add_episode(log_gravity / count, strength / count, episode_return)
            self._episode_sums[:] = 0
            # Detecting a switch takes several steps, which at an episode's start can cause a fall.
            self._filter.restart()
        self._update_adaptation()

    def diagnostics(self) -> dict[str, float]:
        """Report on the last step.

        Returns:
            `gravity_estimate`, the signed `gain_estimate`, the probability that the step
            `restarted` the estimate, and the `strength` of the next action's rescaling, which is 0
            for the known family's policy.
        """
        gravity, gain = self._filter.estimate
        return {
            "gravity_estimate": gravity * self.settings.known_gravity,
            "gain_estimate": gain,
            "restarted": self._switch_probability or 0.0,
            "strength": self._adaptation[2],
        }

    def _update_adaptation(self) -> None:
        """Choose the policy and the strength for the current estimate."""
        (gravity, gain), settings = self._filter.estimate, self.settings
        log_gravity = math.log(min(max(gravity, GRAVITY_RANGE[0]), GRAVITY_RANGE[1]))
        log_gain = math.log(min(max(abs(gain), GAIN_RANGE[0]), GAIN_RANGE[1]))
        # The two policies have different gaits, so alternating between them would cause a fall.
        tolerance = settings.known_tolerance * (HYSTERESIS if self._is_known else 1)
        self._is_known = max(abs(log_gravity), abs(log_gain)) < tolerance
        if (strength := 0.0 if self._is_known else settings.strength) is None:
            strength = self._bandit.get_strength(log_gravity)
        self._adaptation = (log_gravity, log_gain, strength)

    def _compute_action(self, obs: np.ndarray, speed: float, load: float) -> Any:
        """Return the action for a system that is `speed` times as fast, under a `load`."""
        scaled = np.where(self._is_velocity, obs / speed, obs)
        action = self._policy.act(np.concatenate([scaled, [encode_load(load, self._max_load)]]))
        # Above a load of 1, pre-training has already limited the force to that of a full action.
        return action if self._is_discrete or load >= 1 else action * load

    def _to_force(self, action: Any) -> np.ndarray:
        space: Any = self._action_space
        return np.array([2.0 * action - 1]) if self._is_discrete else action / space.high

    def _initialize_model(self, model: Any) -> None:
        if self.settings.warm_start:
            copy_policy(self._known_policy.state_dict(), model)

    def _wrap_pretraining_env(self, env: Any) -> RandomLoad:
        return RandomLoad(env, self._is_velocity, self._max_load)

    def _train_estimator(self, env: Any, rng: np.random.Generator) -> None:
        """Record on the env inside `RandomLoad`, measure the return, and fit the dynamics model."""
        step_count, transitions, returns = self.settings.estimator_steps, list[Any](), []
        while len(transitions) < EVALUATION_FRACTION * step_count:
            returns.append(self._record_episode(env.env, transitions, rng, explores=False))
        self._return_statistics = [float(np.mean(returns)), float(np.std(returns))]
        # Varied speeds and actions separate the model's terms, which a regular gait confounds.
        while len(transitions) < step_count:
            self._record_episode(env.env, transitions, rng, explores=True)
        obs, force, next_obs = (
            torch.from_numpy(np.array(part, np.float32)) for part in zip(*transitions, strict=True)
        )
        self._create_model(draw_seed(rng))
        self._model.fit(obs, force, next_obs, self.settings.estimator_updates, rng)

    def _record_episode(
        self, env: Any, transitions: list[Any], rng: np.random.Generator, *, explores: bool
    ) -> float:
        """Append an episode to `transitions`, up to `estimator_steps`, and return its return."""
        load, speed, gain = sample_factors(rng, self._max_load) if explores else (1.0, 1.0, 1.0)
        fraction = self.settings.known_policy_fraction
        uses_known_policy = explores and load == 1 and rng.random() < fraction
        noise, space = rng.uniform(0, MAX_ACTION_NOISE * explores), env.action_space
        (obs, _), episode_return, is_done = env.reset(), 0.0, False
        while not is_done and len(transitions) < self.settings.estimator_steps:
            if uses_known_policy:
                action = self._known_policy.act(obs)
            else:
                action = self._compute_action(obs, speed, load)
            if self._is_discrete:
                action = 1 - action if rng.random() < noise / 2 else action
            else:
                action = action + rng.normal(0, noise, space.shape) * space.high
                action = (action * gain / load).clip(space.low, space.high)
            next_obs, reward, terminated, truncated, _ = env.step(action)
            transitions.append((np.array(obs), self._to_force(action), np.array(next_obs)))
            obs, episode_return, is_done = (
                next_obs,
                episode_return + reward,
                terminated or truncated,
            )
        return episode_return

    def _create_model(self, seed: int = 0) -> None:
        force_size = 1 if self._is_discrete else spaces.flatdim(self._action_space)
        self._model = AccelerationModel(self._is_velocity, force_size, seed)

    def _export_pretrained_state(self) -> dict[str, Any]:
        state = {"model": dict(self._model.state_dict()), "returns": self._return_statistics}
        return state | {"known_policy": self._known_policy.state_dict()}

    def _restore_pretrained_state(self, state: Mapping[str, Any]) -> None:
        self._create_model()
        self._model.load_state_dict(state["model"])
        self._known_policy.load_state_dict(state["known_policy"])
        self._return_statistics = list(state["returns"])

    def _reset_state(self) -> None:
        self._filter = ContextFilter(self.settings.noise_var, self.settings.hazard)
        self._bandit = StrengthBandit(*self._return_statistics)
        self._episode_sums = np.zeros(4)  # Of the log gravity, strength, reward and step count.
        self._pending, self._is_known, self._switch_probability = None, False, None
        self._update_adaptation()

    def _export_stream_state(self) -> dict[str, Any] | None:
        if self._switch_probability is None:
            return None
        parts = {"filter": self._filter.state_dict(), "bandit": self._bandit.state_dict()}
        return parts | {"episode_sums": self._episode_sums, "is_known": self._is_known}

    def _restore_stream_state(self, state: Mapping[str, Any]) -> None:
        self._filter.load_state_dict(state["filter"])
        self._bandit.load_state_dict(state["bandit"])
        self._episode_sums, self._is_known = state["episode_sums"], state["is_known"]
        self._switch_probability = 0.0
        self._update_adaptation()


def _is_symmetric_box(space: spaces.Space[Any]) -> bool:
    return (
        isinstance(space, spaces.Box)
        and space.is_bounded()
        and np.array_equal(space.low, -space.high)
    )
