"""The agent protocol, and the optional capabilities that an agent may add to it.

An agent has a capability if it has the protocol's members. It need not inherit from the protocol.
"""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol

if TYPE_CHECKING:
    from typing import TypeIs

PretrainingPhase = Literal["pretrain", "validation"]
Privilege = Literal["all families", "context in pre-training", "context"]


class Agent(Protocol):
    """The two methods that every agent has. No base class is needed."""

    def act(self, obs: Any) -> Any:
        """Choose an action, without changing anything that was learned.

        Args:
            obs: The env's observation. On a supervised stream, `obs["x"]` is the batch to predict.

        Returns:
            An element of the env's action space.
        """

    def observe(self, obs: Any, reward: float, terminated: bool, truncated: bool) -> None:
        """Learn from the outcome of the last action.

        Args:
            obs: The next observation. On a supervised stream it has `feedback_x` and `feedback_y`,
                which are valid if `has_feedback` is set.
            reward: The score of the last action.
            terminated: Whether the episode reached a terminal state.
            truncated: Whether the episode or the stream reached its time limit.
        """


class MakeEnv(Protocol):
    """The factory of pre-training envs that `Pretrainable.pretrain` receives."""

    def __call__(self, phase: PretrainingPhase, num_envs: int | None = None) -> Any:
        """Build an env.

        Args:
            phase: `"pretrain"`, or `"validation"` for held-out data of the same family.
            num_envs: The number of copies, or `None` for a single env.

        Returns:
            A Gymnasium env, or a vector env if `num_envs` is given.
        """


class Pretrainable(Protocol):
    """An agent that trains before the stream starts."""

    def pretrain(self, make_env: MakeEnv) -> None:
        """Train on the pre-training family.

        A method with a second parameter named `checkpoint` receives a `Checkpoint` too.

        Args:
            make_env: Builds the pre-training and validation envs.
        """


class Stateful(Protocol):
    """An agent or env that can be checkpointed. An agent's pre-training is then cached too."""

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            Nested dicts and lists of arrays, tensors and JSON values.
        """

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.
        """


class ReportsDiagnostics(Protocol):
    """An agent whose own measurements are logged with each step."""

    def diagnostics(self) -> Mapping[str, Any]:
        """Report on the last step.

        Returns:
            A number for each name. `boundary` is the probability that the context has switched.
        """


class ReportsPretrainingNeed(Protocol):
    """A `Pretrainable` agent that tracks whether it is pre-trained."""

    needs_pretraining: bool
    """Whether the runner must call `pretrain` before the stream starts."""


class SharesPretraining(Protocol):
    """A `Pretrainable` agent whose pre-training is independent of its seed and other settings."""

    pretraining_settings: dict[str, Any]
    """All that pre-training depends on. Agents with equal values share one pre-training."""


class PlansPretraining(Protocol):
    """A `Pretrainable` agent that declares its length, from which the duration is estimated."""

    pretraining_steps: int
    """An upper bound on its env steps, summed over all pre-training envs and their copies."""


class GroupsPretrainingSettings(Protocol):
    """An agent class that takes its pre-training settings as one dict."""

    pretraining_group: str
    """The name of the setting that holds the dict."""


class Privileged(Protocol):
    """A control baseline that receives more information than the benchmark allows."""

    privilege: Privilege | None
    """`"all families"` pre-trains on every family. `"context in pre-training"` also observes the
    context there, and `"context"` on the stream too."""


class DeclaresDeterminism(Protocol):
    """An agent that needs only one run on a stream that is the same for every seed."""

    is_deterministic: bool
    """Whether its actions are independent of its seed."""


class HasDevice(Protocol):
    """An agent whose results record the device that it ran on."""

    device: Any
    """A `torch.device`, or the name of one."""


class HasFingerprint(Protocol):
    """An agent that depends on an object, such as a user's network, which it hashes itself."""

    fingerprint: str | None
    """The hash, which becomes part of the run's identity."""


class HasSettings(Protocol):
    """An agent that exposes its settings after defaults are applied."""

    settings: Any
    """An instance of its `settings_type`. Any other value is ignored."""


class HasSettingsType(Protocol):
    """An agent class whose settings are declared in a dataclass."""

    settings_type: Any
    """A subclass of `osaka_agents.common.settings.Settings`. Any other value is ignored."""


class HasPresets(Protocol):
    """An agent class with named settings for each benchmark."""

    presets: Any
    """An instance of `osaka_agents.Presets`. Any other value is ignored."""


class HasSearchSpace(Protocol):
    """An agent class that declares the values that `osaka tune` tries."""

    search_space: Any
    """A dict from settings to their ranges, or a class method that maps settings to such a dict."""


class VectorAgent(Protocol):
    """Several seeds of one agent. Every array has a leading seed axis, as in `gym.make_vec`.

    It may also implement `ExportsSeedState`, `ReportsDivergences` and `ReportsDiagnostics`, whose
    values then have shape `(seeds,)`.
    """

    def act(self, obs: Mapping[str, Any]) -> Any:
        """Predict each seed's batch.

        Args:
            obs: The batched observation, whose `"x"` has shape `(seeds, batch, ...)`.

        Returns:
            An array of shape `(seeds, *action_space.shape)`.
        """

    def observe(
        self, obs: Mapping[str, Any], rewards: Any, terminated: Any, truncated: Any
    ) -> None:
        """Learn from the outcome of the last actions, for the seeds with `obs["has_feedback"]`.

        Args:
            obs: The next batched observation. Its arrays must not be modified.
            rewards: The scores, of shape `(seeds,)`.
            terminated: Booleans of shape `(seeds,)`, as in `Agent.observe`.
            truncated: Booleans of shape `(seeds,)`, as in `Agent.observe`.
        """


class Vectorizable(Protocol):
    """An agent whose seeds can run as one `VectorAgent`."""

    @classmethod
    def vectorize(cls, agents: Sequence[Any]) -> VectorAgent:
        """Combine several seeds.

        Args:
            agents: One agent for each seed, already pre-trained or resumed.

        Returns:
            A vector agent that continues from their states.
        """


class LimitsVectorization(Protocol):
    """A `Vectorizable` agent whose seeds run faster together on some devices only."""

    auto_vectorize_on: Sequence[str]
    """The device types, such as `"cuda"`, on which `together="auto"` vectorizes it."""


class ExportsSeedState(Protocol):
    """A `VectorAgent` that can be checkpointed."""

    def export_state(self, index: int) -> dict[str, Any]:
        """Export one seed's state.

        Args:
            index: The position on the seed axis.

        Returns:
            A state that the single agent's `load_state_dict` accepts.
        """


class ReportsDivergences(Protocol):
    """A `VectorAgent` that detects diverged seeds itself."""

    divergences: Mapping[int, str]
    """The reason for each index that has diverged. It is read after `act`."""


def implements[T](value: object, protocol: type[T]) -> "TypeIs[T]":
    """Return whether `value` has every member of `protocol`.

    Unlike `isinstance`, this finds members that a wrapper forwards through `__getattr__`.

    Args:
        value: An object, or a class if the protocol describes class attributes.
        protocol: A `Protocol` class.
    """
    return not list_missing_members(value, protocol)


def list_missing_members(value: object, protocol: type) -> list[str]:
    """Return the names in `protocol` that `value` lacks."""
    return [name for name in vars(protocol)["__protocol_attrs__"] if not hasattr(value, name)]
