"""Stable-Baselines3's training loops, driven one transition at a time.

`learn()` steps the env itself, but an agent never has access to the env under evaluation. An
adapter therefore reproduces `collect_rollouts` from the transitions that the agent observes.
"""

import copy
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.utils import FloatSchedule, should_collect_more_steps
from torch import Tensor

from osaka_agents.control import sb3_states
from osaka_agents.control.sb3_actors import NumpyActor
from osaka_agents.control.sb3_models import is_recurrent, seed_global_rngs
from osaka_env.utils.seeding import draw_seed

type Transition = tuple[np.ndarray, np.ndarray, float, np.ndarray, bool, bool]
"""`(obs, buffer_action, reward, next_obs, terminated, truncated)`, after normalisation."""


class Adapter(ABC):
    """Runs a model step by step, and trains it online.

    Args:
        model: A model for a single env.
        learning_rate: Replaces the model's learning rate schedule.
        rng: Draws the seed of each update.
    """

    def __init__(self, model: Any, learning_rate: float, rng: np.random.Generator) -> None:
        self._model, self._rng = model, rng
        model.lr_schedule = FloatSchedule(learning_rate)
        # Schedules keep their initial value. After training, a linear `clip_range` would be 0.
        model._current_progress_remaining = 1.0
        self.set_experience(None)

    def predict_action(self, obs: Any) -> Any:
        """Return the deterministic action."""
        return self._model.predict(obs, deterministic=True)[0]

    def finish_step(self, is_done: bool) -> None:  # noqa: B027 (optional)
        """Advance any recurrent state. It is called after each step, in every mode."""

    @abstractmethod
    def sample_action(self, obs: np.ndarray) -> tuple[Any, np.ndarray]:
        """Return an exploratory action for the env, and the form of it that the buffer stores."""

    @abstractmethod
    def add_transition(self, transition: Transition) -> None:
        """Store a transition, and train if it completes a rollout."""

    @abstractmethod
    def get_experience(self) -> Any:
        """Return the stored transitions, or `None` before the first one."""

    @abstractmethod
    def set_experience(self, experience: Any) -> None:
        """Restore a value that `get_experience` returned."""

    def _prepare_policy(self, step_index: int) -> None:
        """Enter evaluation mode, and resample gSDE noise if it is due at this step of a rollout."""
        self._model.policy.set_training_mode(False)
        period = self._model.sde_sample_freq
        if self._model.use_sde and (step_index % period if period > 0 else step_index) == 0:
            self._model.policy.reset_noise()

    def _train(self, *arguments: int) -> None:
        with seed_global_rngs(draw_seed(self._rng), self._model.device):
            self._model.train(*arguments)


class OnPolicyAdapter(Adapter):
    """Trains on each full rollout, and then discards it."""

    def __init__(self, model: Any, learning_rate: float, rng: np.random.Generator) -> None:
        super().__init__(model, learning_rate, rng)
        self._actor = NumpyActor(model.policy) if NumpyActor.is_supported(model.policy) else None

    def predict_action(self, obs: Any) -> Any:
        """Return the deterministic action."""
        return self._actor(obs) if self._actor else super().predict_action(obs)

    @torch.no_grad()
    def sample_action(self, obs: np.ndarray) -> tuple[Any, np.ndarray]:
        """Sample from the policy. The buffer stores the action before clipping or unscaling."""
        policy, space = self._model.policy, self._model.action_space
        self._prepare_policy(len(self._rollout))
        sample = self._sample_policy(policy.obs_to_tensor(obs)[0])[0].numpy(force=True)
        if not isinstance(space, spaces.Box):
            return sample, sample
        action = sample.reshape(space.shape)
        if policy.squash_output:
            return policy.unscale_action(action), sample
        return action.clip(space.low, space.high), sample

    def add_transition(self, transition: Transition) -> None:
        """Append a transition, and train if the rollout has `n_steps` of them."""
        self._rollout.append(transition)
        self._has_experience = True
        if len(self._rollout) == self._model.n_steps:
            self._fill_buffer()
            self._rollout.clear()
            self._train()

    def get_experience(self) -> Any:
        """Return the incomplete rollout, as an array for each field of `Transition`."""
        return self._stack_rollout() if self._has_experience else None

    def set_experience(self, experience: Any) -> None:
        """Restore the incomplete rollout."""
        self._rollout: list[Any] = list(zip(*experience or (), strict=True))
        self._has_experience = experience is not None

    def _stack_rollout(self) -> list[np.ndarray]:
        return [np.array(column) for column in zip(*self._rollout, strict=True)]

    def _sample_policy(self, obs: Tensor) -> Tensor:
        return self._model.policy.get_distribution(obs).sample()

    def _evaluate_rollout(self, obs: Tensor, actions: Tensor, next_obs: Tensor) -> list[Tensor]:
        """Return the values, the log-probabilities, and the values of `next_obs`."""
        policy = self._model.policy
        return [*policy.evaluate_actions(obs, actions)[:2], policy.predict_values(next_obs)]

    def _add_row(self, index: int, row: tuple[Any, ...]) -> None:
        self._model.rollout_buffer.add(*row)

    @torch.no_grad()
    def _fill_buffer(self) -> None:
        """Compute values and advantages in one batch. The policy is constant during a rollout."""
        obs, actions, rewards, next_obs, terminated, truncated = self._stack_rollout()
        buffer = self._model.rollout_buffer
        inputs = map(buffer.to_torch, (obs, actions, next_obs))
        values, log_probs, next_values = self._evaluate_rollout(*inputs)
        is_timeout, dones = truncated & ~terminated, terminated | truncated
        rewards = rewards + self._model.gamma * next_values.numpy(force=True)[:, 0] * is_timeout
        starts = np.append(False, dones[:-1])  # The first is unused, or its LSTM state is zero.
        buffer.reset()
        for item in enumerate(zip(obs, actions, rewards, starts, values, log_probs, strict=True)):
            self._add_row(*item)
        buffer.compute_returns_and_advantage(next_values[-1], dones[-1:])


class RecurrentAdapter(OnPolicyAdapter):
    """Runs and trains `RecurrentPPO`, whose LSTM state is reset after each episode.

    A state is an array of shape `(4, layers, 1, hidden_size)`: the actor's hidden and cell states,
    and then the critic's. Acting computes the next state, and `finish_step` commits it.
    """

    _state: np.ndarray

    def predict_action(self, obs: Any) -> Any:
        """Return the deterministic action. Only the actor's state is needed, and advanced."""
        action, actor_state = self._model.predict(obs, self._state[:2], deterministic=True)
        self._next_state = np.stack([*actor_state, *self._state[2:]])
        return action

    def add_transition(self, transition: Transition) -> None:
        """Append a transition with the states before and after it."""
        self._rollout_states.append(np.stack([self._state, self._next_state]))
        super().add_transition(transition)
        if not self._rollout:
            self._rollout_states.clear()

    def finish_step(self, is_done: bool) -> None:
        """Commit the state of the last action, or reset it at the end of an episode."""
        self._state = np.zeros_like(self._state) if is_done else self._next_state
        self._has_experience = True

    def get_experience(self) -> Any:
        """Return the incomplete rollout and the LSTM states."""
        if (rollout := super().get_experience()) is None:
            return None
        return {"rollout": rollout, "states": np.array(self._rollout_states), "lstm": self._state}

    def set_experience(self, experience: Any) -> None:
        """Restore the incomplete rollout and the LSTM states."""
        super().set_experience(experience and experience["rollout"])
        initial = np.zeros((4, *self._model.policy.lstm_hidden_state_shape), np.float32)
        self._state = self._next_state = experience["lstm"] if experience else initial
        self._rollout_states = list(experience["states"]) if experience else []

    def _convert_state(self, state: np.ndarray) -> Any:
        """Return a state as sb3-contrib's `RNNStates`."""
        tensors = torch.tensor(state, device=self._model.device).unbind()
        return self._model._last_lstm_states._make([tensors[:2], tensors[2:]])

    def _sample_policy(self, obs: Tensor) -> Tensor:
        starts = torch.zeros(1, device=self._model.device)
        actions, _, _, state = self._model.policy(obs, self._convert_state(self._state), starts)
        self._next_state = torch.stack([*state.pi, *state.vf]).numpy(force=True)
        return actions

    def _evaluate_rollout(self, obs: Tensor, actions: Tensor, next_obs: Tensor) -> list[Tensor]:
        # Each step is a sequence of length 1 that starts from its stored state.
        states, next_states = map(self._convert_state, np.concatenate(self._rollout_states, axis=3))
        policy, starts = self._model.policy, torch.zeros(len(obs), device=self._model.device)
        values, log_probs, _ = policy.evaluate_actions(obs, actions, states, starts)
        return [values, log_probs, policy.predict_values(next_obs, next_states.vf, starts)]

    def _add_row(self, index: int, row: tuple[Any, ...]) -> None:
        state = self._convert_state(self._rollout_states[index][0])
        self._model.rollout_buffer.add(*row, lstm_states=state)


class OffPolicyAdapter(Adapter):
    """Trains from a replay buffer, every `train_freq` steps or episodes."""

    _step_count = _episode_count = 0  # In the current rollout.
    _counters: tuple[str, ...] = ("_n_updates",)  # It times TD3's delayed policy updates.

    def sample_action(self, obs: np.ndarray) -> tuple[Any, np.ndarray]:
        """Sample from the policy and its action noise, without the uniform warm-up phase."""
        self._prepare_policy(self._step_count)
        self._model._last_obs = obs[None]
        (action,), (buffer_action,) = self._model._sample_action(0, self._model.action_noise)
        return action, buffer_action

    def add_transition(self, transition: Transition) -> None:
        """Add a transition to the replay buffer, and train if it completes a rollout."""
        obs, action, reward, next_obs, terminated, truncated = transition
        model, is_done = self._model, terminated or truncated
        info = {"TimeLimit.truncated": truncated and not terminated}
        model.replay_buffer.add(obs, next_obs, action, reward, is_done, [info])
        model._on_step()  # DQN updates its target network here.
        if is_done and model.action_noise is not None:
            model.action_noise.reset()
        self._step_count += 1
        self._episode_count += int(is_done)
        if should_collect_more_steps(model.train_freq, self._step_count, self._episode_count):
            return
        gradient_steps = model.gradient_steps if model.gradient_steps >= 0 else self._step_count
        self._step_count = self._episode_count = 0
        has_data = model.replay_buffer.size() >= max(model.learning_starts, model.batch_size)
        if gradient_steps and has_data:
            self._train(gradient_steps, model.batch_size)

    def get_experience(self) -> Any:
        """Return the replay buffer, and the counts that time the updates."""
        replay = sb3_states.get_replay_state(self._model)
        counters = {name: getattr(self._model, name) for name in self._counters}
        return replay and replay | counters | {"rollout": [self._step_count, self._episode_count]}

    def set_experience(self, experience: Any) -> None:
        """Restore the replay buffer and the counts."""
        sb3_states.set_replay_state(self._model, experience)
        counts = experience or {}
        self._step_count, self._episode_count = counts.get("rollout", (0, 0))
        vars(self._model).update({name: counts.get(name, 0) for name in self._counters})


class EpsilonGreedyAdapter(OffPolicyAdapter):
    """Trains DQN or QR-DQN, which explore at the final rate of their schedule."""

    _counters = ("_n_updates", "_n_calls")  # The second times the target network's updates.

    def __init__(self, model: Any, learning_rate: float, rng: np.random.Generator) -> None:
        super().__init__(model, learning_rate, rng)
        model.exploration_rate = model.exploration_final_eps
        model.exploration_schedule = FloatSchedule(model.exploration_final_eps)
        model.action_space = copy.deepcopy(model.action_space)  # It may be the env's own object.

    def sample_action(self, obs: np.ndarray) -> tuple[Any, np.ndarray]:
        """Act greedily or uniformly. The action space's generator samples the uniform action."""
        self._model.action_space.seed(draw_seed(self._rng))
        return super().sample_action(obs)


def supports_online_mode(algorithm: Any) -> bool:
    """Return whether an adapter reproduces the `collect_rollouts` of the class `algorithm`."""
    owner = next((base for base in algorithm.__mro__ if "collect_rollouts" in vars(base)), object)
    is_recurrent_ppo = owner.__module__.startswith("sb3_contrib.") and is_recurrent(owner)
    return is_recurrent_ppo or owner in (OnPolicyAlgorithm, OffPolicyAlgorithm)


def create_adapter(model: Any, learning_rate: float, rng: np.random.Generator) -> Adapter:
    """Return the adapter for the algorithm of `model`. The arguments are those of `Adapter`."""
    adapter_type: type[Adapter]
    if isinstance(model, OffPolicyAlgorithm):
        # QR-DQN does not derive from DQN.
        is_dqn = hasattr(model, "exploration_final_eps")
        adapter_type = EpsilonGreedyAdapter if is_dqn else OffPolicyAdapter
    else:
        adapter_type = RecurrentAdapter if is_recurrent(type(model)) else OnPolicyAdapter
    return adapter_type(model, learning_rate, rng)
