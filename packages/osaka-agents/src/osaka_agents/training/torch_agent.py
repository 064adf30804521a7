"""An agent made of any `nn.Module` and optimizer."""

import contextlib
import copy
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from osaka_agents.backend import devices
from osaka_agents.common.actions import ActionFormat
from osaka_agents.common.settings import (
    CountOrZero,
    Positive,
    SearchSpace,
    Settings,
    describe_unknown_name,
)
from osaka_agents.storage.checkpoints import NO_CHECKPOINT, Checkpoint
from osaka_agents.training.attribute_state import export_value, restore_value
from osaka_agents.training.learner import Observation
from osaka_env import DivergenceError, MakeEnv
from osaka_env.core.stream import EPISODE_BATCHES
from osaka_env.utils.seeding import create_rng, draw_seed

# The attributes that follow from the constructor's arguments, or that `state_dict` stores itself.
_BASE_ATTRIBUTES = frozenset(
    [
        "settings",
        "device",
        "example_shape",
        "output_count",
        "classifies",
        "module",
        "needs_pretraining",
        "_action_format",
        "_dtype",
        "_seed",
        "_has_learned",
        "_diagnostics",
    ]
)


@dataclass(frozen=True)
class TorchSettings(Settings):
    """The settings of `TorchAgent`. To add settings, subclass it as a frozen dataclass.

    Attributes:
        module: The network, from `(batch, ...)` floats to `(batch, outputs)` logits or values.
        optimizer: The name of a class in `torch.optim`, or a callable like one.
        lr: The optimizer's learning rate.
        optimizer_args: Other keyword arguments for the optimizer.
        pretrain_episodes: The number of pre-training tasks, or 0 for no pre-training.
    """

    module: Any = None
    """The network, which is copied. A subclass can override build_module instead."""
    optimizer: Any = "Adam"
    """The name of a class in torch.optim, or a callable that takes parameters and lr."""
    lr: Positive = 1e-3
    """The optimizer's learning rate."""
    optimizer_args: dict[str, Any] = field(default_factory=dict)
    """Other keyword arguments for the optimizer."""
    pretrain_episodes: CountOrZero = 0
    """The number of tasks that pretrain_episode receives before the stream."""


class TorchAgent:
    """Trains any `nn.Module` online. A subclass overrides `update` to change the method.

    The hooks `build_module`, `initialize`, `predict`, `update` and `pretrain_episode` run with
    torch's global generator seeded from `seed`, and its previous state is restored afterwards.
    Attributes that the hooks set are checkpointed.

    Args:
        observation_space: The observation space of a supervised OSAKA env.
        action_space: The action space of that env.
        seed: The seed of `rng`, and of torch's generator in the hooks.
        device: `"auto"`, `"cpu"`, `"cuda"` or `"cuda:N"`.
        **settings: Fields of `settings_type`, which is `TorchSettings` or a subclass of it.

    Raises:
        TypeError: The env is not supervised, or `module` or `optimizer` has the wrong type.
        ValueError: A setting is invalid, or the module does not fit the env's shapes.

    Attributes:
        settings: The validated settings.
        module: The network that is trained, on `device`.
        optimizer: The optimizer of its parameters.
        rng: A seeded NumPy generator.
        device: The device of the module and of the tensors that the hooks receive.
        example_shape: The shape of one example.
        output_count: The number of classes, or of values for each example.
        classifies: Whether the targets are class labels.
    """

    settings_type: ClassVar[type[TorchSettings]] = TorchSettings
    search_space: ClassVar[SearchSpace] = {"lr": "log(0.0001, 0.1)"}

    def __init__(
        self,
        observation_space: spaces.Dict,
        action_space: spaces.Space[Any],
        seed: int = 0,
        device: str | torch.device = "auto",
        **settings: Any,
    ) -> None:
        if "__dataclass_fields__" not in vars(self.settings_type):
            raise TypeError(f"decorate {self.settings_type.__name__} with @dataclass(frozen=True)")
        self.settings: Any = self.settings_type.from_mapping(settings)
        self.device, self._seed = devices.resolve_device(device), seed
        self._action_format = ActionFormat(observation_space, action_space)
        self.output_count, self.classifies = (
            self._action_format.outputs,
            self._action_format.classifies,
        )
        batch_size, *shape = observation_space["x"].shape or ()
        self.example_shape = tuple(shape)
        with self._use_seed(draw_seed(create_rng(seed, "module"))):
            self.module = self.build_module().to(self.device)
            dtypes = (p.dtype for p in self.module.parameters() if p.is_floating_point())
            self._dtype = next(dtypes, torch.float32)
            self._check_module(batch_size)  # This also initializes lazy layers.
        self.needs_pretraining = self.settings.pretrain_episodes > 0
        self._reset("agent")

    @property
    def pretraining_steps(self) -> int:
        """The env steps of pre-training, for the progress estimate."""
        return self.settings.pretrain_episodes * EPISODE_BATCHES

    def build_module(self) -> nn.Module:
        """Build the network. Override this to use `example_shape` and `output_count`.

        Returns:
            By default, a copy of the setting `module`.

        Raises:
            TypeError: That setting is not a module.
        """
        if not isinstance(module := self.settings.module, nn.Module):
            raise TypeError(
                f"pass an nn.Module as module=, or override build_module; got {module!r}"
            )
        return copy.deepcopy(module)

    def initialize(self) -> None:
        """Create the method's own attributes, such as a replay buffer. By default it does nothing.

        It runs after `module` and `optimizer` exist, and again after pre-training.
        """

    def predict(self, x: Tensor) -> Tensor:
        """Compute outputs, in evaluation mode and without gradients. Do not modify the agent.

        Args:
            x: `(batch, ...)` floats. `uint8` images are scaled to [0, 1].

        Returns:
            `(batch, outputs)` logits or values.
        """
        return self.module(x)

    def update(self, x: Tensor, y: Tensor) -> Tensor | float | Mapping[str, Any] | None:
        """Learn from one labelled batch, in training mode. By default, take one optimizer step.

        Args:
            x: `(batch, ...)` floats. `uint8` images are scaled to [0, 1].
            y: `(batch,)` integer labels, or `(batch, outputs)` floats.

        Returns:
            The loss, a dict of scalar diagnostics, or `None`. They are logged with the step.
        """
        loss = self.compute_loss(self.module(x), y)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        return loss

    def compute_loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """Compute the cross-entropy for labels, or the mean squared error for values.

        Args:
            outputs: `(batch, outputs)` logits or values.
            y: `(batch,)` integer labels, or `(batch, outputs)` floats.

        Returns:
            The scalar mean loss.
        """
        return (functional.cross_entropy if self.classifies else functional.mse_loss)(outputs, y)

    def pretrain_episode(self, batches: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Learn from one pre-training task. By default, call `update` on each batch.

        Args:
            batches: Four `(x, y)` batches of the task, as `update` receives them.
        """
        for x, y in batches:
            self.update(x, y)

    def act(self, obs: Observation) -> np.ndarray:
        """Predict a batch with `predict`.

        Args:
            obs: An observation whose `x` has shape `(batch, ...)`.

        Returns:
            `(batch,)` labels, `(batch, classes)` probabilities or `(batch, outputs)` values,
            depending on the action space.

        Raises:
            DivergenceError: An output is not finite, or exceeds the divergence limit.
            RuntimeError: Pre-training is due.
        """
        if self.needs_pretraining:
            raise RuntimeError("this agent is not pre-trained yet: use osaka_agents.evaluate")
        self.module.eval()
        with self._use_seed(self._prediction_seed), torch.no_grad():
            outputs = self.predict(self._convert_examples(obs["x"]))
        dtype = torch.promote_types(outputs.dtype, torch.float32)  # NumPy has no bfloat16.
        return self._action_format.to_action(devices.download(outputs.to(dtype)))

    def observe(self, obs: Observation, reward: float, terminated: bool, truncated: bool) -> None:
        """Pass the observation's feedback to `update`, if it has any.

        Args:
            obs: An observation with `feedback_x`, `feedback_y` and `has_feedback`.
            reward: Unused.
            terminated: Unused.
            truncated: Unused.
        """
        report = None
        if obs["has_feedback"]:
            self._has_learned, self._prediction_seed = True, draw_seed(self.rng)
            self.module.train()
            with self._use_seed(draw_seed(self.rng)):
                report = self.update(*self._convert_feedback(obs))
        values = report if isinstance(report, Mapping) else {"loss": report}
        self._diagnostics = {
            name: value.item() if isinstance(value, Tensor) else float(value)
            for name, value in values.items()
            if value is not None
        }

    def diagnostics(self) -> dict[str, float]:
        """Report on the last call of `observe`.

        Returns:
            The values that `update` returned. A single number is named `loss`.
        """
        return self._diagnostics

    def pretrain(self, make_env: MakeEnv, checkpoint: Checkpoint = NO_CHECKPOINT) -> None:
        """Call `pretrain_episode` on `pretrain_episodes` tasks. Only `module` is retained.

        Args:
            make_env: Builds the pre-training env.
            checkpoint: Receives the state after each task, and supplies one to resume from.

        Raises:
            DivergenceError: A parameter is not finite afterwards.
        """
        env, saved = make_env("pretrain"), checkpoint.load()
        self._reset("pre-training")
        if saved:
            self.module.load_state_dict(saved["module"])
            self._restore_attributes(saved["attributes"])
        action = env.action_space.sample()
        for index in range(saved["episode_count"] if saved else 0, self.settings.pretrain_episodes):
            env.reset(seed=draw_seed(self.rng))
            batches = [self._convert_feedback(env.step(action)[0]) for _ in range(EPISODE_BATCHES)]
            self.module.train()
            with self._use_seed(draw_seed(self.rng)):
                self.pretrain_episode(batches)
            checkpoint.offer(functools.partial(self._export_pretraining, index + 1))
        if not all(parameter.isfinite().all() for parameter in self.module.parameters()):
            raise DivergenceError("pre-training made a parameter non-finite; try a smaller lr")
        self.needs_pretraining = False
        self._reset("agent")

    def state_dict(self) -> dict[str, Any]:
        """Export the learned state.

        Returns:
            A copy of the module's state and, after the first update, of the optimizer, `rng` and
            the subclass's attributes.
        """
        attributes = self._export_attributes() if self._has_learned else None
        module = copy.deepcopy(self.module.state_dict())
        return {
            "needs_pretraining": self.needs_pretraining,
            "module": module,
            "attributes": attributes,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Replace the learned state.

        Args:
            state: The `state_dict` of an agent with the same class and network.

        Raises:
            ValueError: The state has a module or optimizer that `initialize` does not create.
        """
        self.module.load_state_dict(state["module"])
        self.needs_pretraining = state["needs_pretraining"]
        self._reset("agent")
        if state["attributes"] is not None:
            self._restore_attributes(state["attributes"])
            self._has_learned = True

    def _reset(self, phase: str) -> None:
        """Create the optimizer, the generator and the subclass's attributes, for `phase`."""
        self.rng, self._has_learned = create_rng(self._seed, phase), False
        self._diagnostics = {}
        self._prediction_seed = draw_seed(self.rng)
        self.module.eval().zero_grad()  # `initialize` may copy it, with its mode and gradients.
        build = _find_optimizer(self.settings.optimizer)
        self.optimizer = build(
            self.module.parameters(), lr=self.settings.lr, **self.settings.optimizer_args
        )
        with self._use_seed(draw_seed(self.rng)):
            self.initialize()

    def _export_attributes(self) -> dict[str, Any]:
        return export_value({k: v for k, v in vars(self).items() if k not in _BASE_ATTRIBUTES})

    def _restore_attributes(self, saved: Mapping[str, Any]) -> None:
        for name, value in saved.items():
            vars(self)[name] = restore_value(vars(self).get(name), value, self.device, name)

    def _export_pretraining(self, episode_count: int) -> dict[str, Any]:
        state = {"module": self.module.state_dict(), "attributes": self._export_attributes()}
        return state | {"episode_count": episode_count}

    def _convert_examples(self, x: np.ndarray) -> Tensor:
        tensor = devices.upload(x, self.device)
        return (
            tensor.to(self._dtype) / 255 if tensor.dtype == torch.uint8 else tensor.to(self._dtype)
        )

    def _convert_feedback(self, obs: Observation) -> tuple[Tensor, Tensor]:
        y = devices.upload(obs["feedback_y"], self.device)
        return self._convert_examples(obs["feedback_x"]), y.to(
            torch.int64 if self.classifies else self._dtype
        )

    @torch.no_grad()
    def _check_module(self, batch_size: int) -> None:
        x = torch.zeros(batch_size, *self.example_shape, device=self.device, dtype=self._dtype)
        if type(self).predict is not TorchAgent.predict:  # The module may have any signature.
            return
        try:
            outputs = self.module.eval()(x)
        except RuntimeError as error:
            raise ValueError(
                f"module fails on a batch of shape {tuple(x.shape)}: {error}"
            ) from error
        actual = tuple(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
        if actual != (expected := (batch_size, self.output_count)):
            raise ValueError(f"module must return a tensor of shape {expected}, got {actual}")

    def _use_seed(self, seed: int) -> contextlib.AbstractContextManager[None]:
        return devices.seed_torch_generators(seed, self.device)


def _find_optimizer(source: Any) -> Any:
    """Return the class in `torch.optim` that a string names, or a callable as it is."""
    if isinstance(source, str):
        classes = {k: v for k, v in vars(torch.optim).items() if isinstance(v, type)}
        if source not in classes:
            raise ValueError(describe_unknown_name("optimizer", source, classes))
        return classes[source]
    if not callable(source):
        raise TypeError(f"optimizer must be a class such as torch.optim.SGD, got {source!r}")
    return source
