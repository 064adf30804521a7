"""Continual-MAML on a learned dynamics model, with model-predictive control.

It builds on GrBAL (Nagabandi et al., 2019, "Learning to Adapt in Dynamic, Real-World Environments
Through Meta-Reinforcement Learning"), which meta-trains a dynamics model with MAML and plans with
the adapted model. Here Continual-MAML adapts the model, and the model also predicts the reward.
"""

import dataclasses
import functools
import logging
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field

from osaka_agents.backend import devices
from osaka_agents.backend.graphs import CudaGraphFunction
from osaka_agents.common.settings import Count, CountOrZero, NonNegative, Positive, SearchSpace
from osaka_agents.control import dynamics, planning
from osaka_agents.meta_learning.continual_maml import ContinualMaml, ContinualMamlSettings
from osaka_agents.storage.checkpoints import NO_CHECKPOINT, Checkpoint
from osaka_env import MakeEnv, StreamEnv, pretraining_envs
from osaka_env.core.benchmark import Batch
from osaka_env.utils.seeding import create_rng, draw_seed

logger = logging.getLogger(__name__)

EXPLORATION_NOISE = 0.3  # The scale of the noise on planned actions in pre-training.
_NOISE_BLOCK_SIZE = 256
_RECORDING_SETTINGS = ("batch_size", "random_steps", "planned_steps")
_PLANNER_SETTINGS = ("horizon", "candidates", "rounds", "noise")


@dataclasses.dataclass(frozen=True)
class ContinualMamlRlSettings(ContinualMamlSettings):
    """The settings of `c-maml-rl`. Those of `c-maml` apply to the model, on standardised data."""

    inner_steps: Count = 1
    pretrain_first_order: bool = True
    pretrain_lr: Positive = 4e-3
    max_epochs: Count = 60
    validation_tasks: Count = 10
    outer_lr: NonNegative = 1e-4
    update_modulation: bool = False
    boundary_threshold: NonNegative = 0.2
    prolonged_lr_scale: Positive = 1.0
    adapt: bool = True
    """Whether the model is updated on the stream. If not, the planner uses the pre-trained one."""
    batch_size: Annotated[int, Field(ge=1, le=10_000)] = 10
    """Number of consecutive transitions in each training batch."""
    random_steps: Count = 30_000
    """Number of pre-training steps that are recorded with smooth random actions."""
    planned_steps: CountOrZero = 0
    """Number of further steps that are recorded with the planner, before the model is retrained."""
    horizon: Annotated[int, Field(ge=2, le=1000)] = 25
    """Number of steps in a plan."""
    candidates: Annotated[int, Field(ge=2, le=100_000)] = 100
    """Number of plans that are evaluated in each round."""
    rounds: Count = 1
    """Iterations of the cross-entropy method at each step, starting from the previous plan."""
    noise: Positive = 1.0
    """The largest scale of a candidate's perturbation, for actions in [-1, 1]."""


class ContinualMamlRl:
    """Plans with a model of dynamics and reward, which Continual-MAML adapts online.

    It builds on GrBAL (Nagabandi et al., 2019).

    Args:
        observation_space: A one-dimensional `Box`.
        action_space: `Discrete`, or a bounded one-dimensional `Box`.
        seed: Seeds the planner's noise and the learner.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        **settings: The fields of `ContinualMamlRlSettings`.

    Attributes:
        learner: The `c-maml` agent that holds the model. Its feedback is batches of transitions.

    Raises:
        TypeError: If a space is not supported.
        ValueError: If a setting is invalid.
    """

    settings_type = ContinualMamlRlSettings
    search_space: ClassVar[SearchSpace] = {
        "outer_lr": "log(0.00001, 0.001)",
        "boundary_threshold": "log(0.03, 3)",
        "noise": "uniform(0.3, 1.5)",
    }
    _examples: list[dynamics.Example]
    _pending: tuple[np.ndarray, ...] | None  # The last observation, command and plan.
    _diagnostics: dict[str, float]

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        seed: int = 0,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> None:
        self.settings = config = self.settings_type.from_mapping(settings)
        if not dynamics.is_vector(observation_space):
            raise TypeError(
                f"c-maml-rl needs a control env with vector observations, got {observation_space}"
            )
        self._codec = dynamics.ActionCodec(action_space)
        self._sizes = (observation_space.shape[0], self._codec.size, config.batch_size)
        benchmark = dynamics.build_transition_benchmark([], *self._sizes)
        names = (field.name for field in dataclasses.fields(ContinualMamlSettings))
        shared = {name: getattr(config, name) for name in names}
        self.learner = learner = ContinualMaml(
            benchmark.create_observation_space(), benchmark.y_space, seed, device, **shared
        )
        self.device, self.fingerprint = learner.device, learner.fingerprint
        optimize = functools.partial(planning.optimize_plan, learner.net, self._codec.is_discrete)
        self._optimize_plan = CudaGraphFunction(optimize, self.device, config.precision)
        # Small perturbations allow fine control. The first candidate is the plan itself.
        self._noise_scales = config.noise * np.linspace(0, 1, config.candidates)[:, None] ** 0.5
        self._rng = create_rng(seed, "planning")
        x, y = (np.zeros(space.shape[1]) for space in (benchmark.x_space, benchmark.y_space))
        self._reset_state(dynamics.Standardizer(x, x + 1, y, y + 1))

    @property
    def needs_pretraining(self) -> bool:
        """Whether the dynamics model needs pre-training."""
        return self.learner.needs_pretraining

    @property
    def pretraining_settings(self) -> dict[str, Any]:
        """The settings that determine pre-training."""
        names = _RECORDING_SETTINGS + _PLANNER_SETTINGS * bool(self.settings.planned_steps)
        return self.learner.pretraining_settings | {n: getattr(self.settings, n) for n in names}

    @property
    def pretraining_steps(self) -> int:
        """The planned number of env steps in pre-training."""
        return self.settings.random_steps + self.settings.planned_steps

    def pretrain(self, make_env: MakeEnv, checkpoint: Checkpoint = NO_CHECKPOINT) -> None:
        """Record episodes, and pre-train the model with each episode as a task.

        Args:
            make_env: Builds the pre-training env.
            checkpoint: Saves the recorded episodes and the training state, and resumes from them.
        """
        planning_rng, settings = self._rng, self.settings
        self._rng = create_rng(self.learner.pretraining_settings["pretrain_seed"], "recording")
        env, episodes = make_env("pretrain"), []
        env.reset(seed=draw_seed(self._rng))
        saved = checkpoint.load() or {"stage": -1}
        for stage, step_count in enumerate((settings.random_steps, settings.planned_steps)):
            if stage < saved["stage"] or not step_count:
                continue
            if stage == saved["stage"]:
                episodes = [Batch(*episode) for episode in saved["episodes"]]
                self._rng.bit_generator.state = saved["rng"]
                env.get_wrapper_attr("load_state_dict")(saved["env"])
            else:
                episodes += self._record_episodes(env, step_count, use_planner=stage > 0)
                logger.info("recorded %d episodes", len(episodes))
            get_state = functools.partial(self._get_recording_state, env, stage, episodes)
            part = checkpoint.create_child(
                get_state, saved["part"] if stage == saved["stage"] else None
            )
            standardizer = dynamics.Standardizer.fit(episodes)
            tasks = [standardizer.transform(episode) for episode in episodes]
            benchmark = dynamics.build_transition_benchmark(tasks, *self._sizes)
            self.learner.pretrain(pretraining_envs(StreamEnv(benchmark)), part)
            self._reset_state(standardizer)
        self._rng = planning_rng

    def act(self, obs: np.ndarray) -> Any:
        """Optimise the plan from the current observation.

        Args:
            obs: An observation of shape `(obs_size,)`.

        Returns:
            The first action of the plan.
        """
        plan = self._compute_plan(obs)
        action, command = self._codec.decode_command(plan[0])
        self._pending = (np.array(obs), command, plan)
        return action

    def observe(self, obs: np.ndarray, reward: float, terminated: bool, truncated: bool) -> None:
        """Advance the plan, and update the model after every `batch_size` transitions.

        Args:
            obs: The next observation, of shape `(obs_size,)`.
            reward: The reward of the last action.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode reached its time limit.
        """
        self._diagnostics = {}
        if self._pending is None:
            return
        (last_obs, command, plan), self._pending = self._pending, None
        self._has_acted = True
        self._plan = planning.shift_plan(plan) * (not (terminated or truncated))
        if self.settings.adapt:
            example = dynamics.encode_transition(last_obs, command, obs, reward, terminated)
            self._examples.append(example)
        if len(self._examples) == self.settings.batch_size:
            x, y = self._standardizer.transform(dynamics.stack_examples(self._examples))
            self._examples = []
            feedback = {"feedback_x": x, "feedback_y": y, "has_feedback": 1}
            self.learner.observe(feedback, reward, terminated, truncated)
            values = self.learner.diagnostics()
            self._diagnostics = {"loss": values["loss"], "restarted": values["boundary"]}

    def diagnostics(self) -> dict[str, float]:
        """Report on the last step.

        Returns:
            After a model update, its `loss`, and `restarted`: whether the fast weights were reset.
            After any other step, an empty dict.
        """
        return self._diagnostics

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            The learner's state, the data statistics, the plan and the incomplete batch.
        """
        state = {"learner": self.learner.state_dict(), "units": list(self._standardizer)}
        if self._has_acted:
            state["plan"], state["transitions"] = self._plan.copy(), list(self._examples)
            state["rng"] = self._rng.bit_generator.state
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.
        """
        self.learner.load_state_dict(state["learner"])
        self._reset_state(dynamics.Standardizer(*state["units"]))
        if "plan" in state:
            self._plan, self._examples = state["plan"], list(state["transitions"])
            self._rng.bit_generator.state, self._has_acted = state["rng"], True

    def _reset_state(self, standardizer: dynamics.Standardizer) -> None:
        self._standardizer = standardizer
        self._scales = planning.RolloutScales.from_standardizer(standardizer, self.learner.net)
        self._plan = np.zeros((self.settings.horizon, self._codec.size))
        self._examples, self._pending, self._diagnostics = [], None, {}
        self._has_acted = False

    def _compute_plan(self, obs: np.ndarray) -> np.ndarray:
        settings, obs_size = self.settings, self._sizes[0]
        state = (obs - self._standardizer.x_mean[:obs_size]) / self._standardizer.x_std[:obs_size]
        shape = (settings.horizon, settings.rounds, settings.candidates, self._codec.size)
        noise = planning.sample_smooth_noise(self._rng, *shape) * self._noise_scales
        arrays = (state, self._plan, noise.swapaxes(0, 1))
        inputs = [devices.upload(array.astype(settings.dtype), self.device) for array in arrays]
        with torch.inference_mode():
            plan = self._optimize_plan(self.learner.weights, self._scales, *inputs)
        return devices.download(plan).astype(float)

    def _get_recording_state(self, env: Any, stage: int, episodes: list[Batch]) -> dict[str, Any]:
        """Called only when a checkpoint is due, since not every simulator can be saved."""
        env_state, rng_state = env.get_wrapper_attr("state_dict")(), self._rng.bit_generator.state
        return {"stage": stage, "episodes": episodes, "rng": rng_state, "env": env_state}

    def _record_episodes(self, env: Any, step_count: int, *, use_planner: bool) -> list[Batch]:
        episodes, examples, (obs, _) = [], [], env.reset()
        for step in range(step_count):
            if step % _NOISE_BLOCK_SIZE == 0:
                noise = planning.sample_smooth_noise(self._rng, _NOISE_BLOCK_SIZE, self._codec.size)
            command = noise[step % _NOISE_BLOCK_SIZE]
            if use_planner:
                plan = self._compute_plan(obs)
                self._plan = planning.shift_plan(plan)
                command = plan[0] + EXPLORATION_NOISE * command
            action, command = self._codec.decode_command(command.clip(-1, 1))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            examples.append(dynamics.encode_transition(obs, command, next_obs, reward, terminated))
            obs = next_obs
            if terminated or truncated or step == step_count - 1:
                episodes.append(dynamics.stack_examples(examples))
                examples, (obs, _), self._plan = [], env.reset(), 0 * self._plan
        return episodes
