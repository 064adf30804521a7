"""Gymnasium's control tasks, with gravity as the hidden context."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec, load_env_creator

from osaka_env.envs.control.physics import apply_to_cart_pole, apply_to_mujoco, apply_to_pendulum
from osaka_env.utils.extras import import_optional
from osaka_env.utils.validation import check_integer
from osaka_env.wrappers.context_families import Coin, Distribution
from osaka_env.wrappers.hidden_context import ApplyContext, HiddenContext

DEFAULT_FAMILIES = ("pretraining", "lower", "higher")
PENDULUM_GRAVITY = ((8.0, 11.0), (1.0, 4.0), (13.0, 15.0))
CART_POLE_GRAVITY = ((8.0, 12.0), (1.0, 4.0), (20.0, 30.0))
LOCOMOTION_GRAVITY = ((9.0, 10.6), (3.0, 6.0), (14.0, 18.0))

PerFamily = Sequence[Distribution] | Mapping[str, Distribution]


class TaskEnv(HiddenContext):
    """A `HiddenContext` that a registered entry point builds, and that the spec therefore omits."""

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The id and arguments that rebuild this env. They omit `apply`, which is not JSON."""
        spec = self.env.spec
        if spec is None or spec.kwargs.get("phase", "continual") == self.phase:
            return spec
        return dataclasses.replace(spec, kwargs=spec.kwargs | {"phase": self.phase})

    def _wrap_env(self, env: gym.Env[Any, Any], **arguments: Any) -> HiddenContext:
        return TaskEnv(env, **arguments)


def make_task(
    base_id: str,
    apply: ApplyContext,
    default_gravity: PerFamily,
    /,
    *,
    gravity_ranges: PerFamily | None = None,
    mass_ranges: PerFamily | None = None,
    gain_ranges: PerFamily | None = None,
    reversal_probs: PerFamily | None = None,
    time_limit: int | None = None,
    render_mode: str | None = None,
    **context_args: Any,
) -> HiddenContext:
    """Build a control env. The keyword arguments are those of `gym.make` for its id.

    The ranges and probabilities have an entry for each family, as a list or as a dict by name. A
    dict of `gravity_ranges` also defines the families, of which the first is the known one.

    Args:
        base_id: The id of the Gymnasium env.
        apply: Sets the physics of that env.
        default_gravity: The default of `gravity_ranges`.
        gravity_ranges: The magnitude of gravity: `(low, high)` or a number.
        mass_ranges: The factor on all masses: `(low, high)` or a number.
        gain_ranges: The factor on all actuator forces: `(low, high)` or a number.
        reversal_probs: The probability that a context reverses all actuators.
        time_limit: The maximum number of steps in an episode; by default that of the base env.
        render_mode: The render mode of the base env.
        **context_args: The keyword arguments of `HiddenContext`, except `identity`.

    Returns:
        The env, whose `unwrapped` is the simulator.

    Raises:
        ModuleNotFoundError: If the env needs MuJoCo, and that is not installed.
        ValueError: If a range is invalid, or does not match the families.
    """
    gravity = default_gravity if gravity_ranges is None else gravity_ranges
    names = tuple(gravity) if isinstance(gravity, Mapping) else DEFAULT_FAMILIES
    gravities = _index_by_family("gravity_ranges", gravity, names, default=None)
    reversals = _index_by_family("reversal_probs", reversal_probs, names, default=0)
    columns = {
        "gravity": gravities,
        "mass": _index_by_family("mass_ranges", mass_ranges, names, default=1),
        "gain": _index_by_family("gain_ranges", gain_ranges, names, default=1),
        "reversed": {name: Coin(probability) for name, probability in reversals.items()},
    }
    families = {name: {key: column[name] for key, column in columns.items()} for name in names}

    if apply is apply_to_mujoco:
        import_optional("mujoco", "mujoco")
    base = gym.spec(base_id)
    limit = base.max_episode_steps if time_limit is None else time_limit
    limit = check_integer("time_limit", limit or 0, minimum=1)
    create_simulator: Any = load_env_creator(str(base.entry_point))
    simulator = gym.wrappers.TimeLimit(create_simulator(render_mode=render_mode), limit)
    identity = {"benchmark": f"{base.name}-v0", "time_limit": limit}
    env = TaskEnv(simulator, apply, families, identity=identity, **context_args)
    for name, family in env.families.description.items():
        if family["gravity"][0] < 0:
            raise ValueError(f"gravity is a magnitude, got {family['gravity']} for family {name}")
        if min(family["mass"] + family["gain"]) <= 0:
            raise ValueError(f"mass and gain must be above 0, got {family} for family {name}")
    return env


def _index_by_family(argument: str, values: Any, names: Sequence[str], default: Any) -> Any:
    """Return `values` as a dict with the keys `names`. Errors name `argument`."""
    values = {} if values is None else values
    if isinstance(values, Mapping) and set(values) <= set(names) and names:
        return dict.fromkeys(names, default) | dict(values)
    if isinstance(values, list | tuple) and len(values) == len(names):
        return dict(zip(names, values, strict=True))
    expected = list(names or DEFAULT_FAMILIES)
    raise ValueError(f"{argument} needs an entry for each family of {expected}, got {values!r}")


def make_pendulum(**arguments: Any) -> HiddenContext:
    """Pendulum-v1 under hidden gravity.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    return make_task("Pendulum-v1", apply_to_pendulum, PENDULUM_GRAVITY, **arguments)


def make_cart_pole(**arguments: Any) -> HiddenContext:
    """CartPole-v1 under hidden gravity.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    return make_task("CartPole-v1", apply_to_cart_pole, CART_POLE_GRAVITY, **arguments)


def make_reversible_cart_pole(**arguments: Any) -> HiddenContext:
    """CartPole-v1 under hidden gravity, with a reversed actuator in half of the unknown contexts.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    gravity = arguments.get("gravity_ranges")
    unknown_families = list(gravity if isinstance(gravity, Mapping) else DEFAULT_FAMILIES)[1:]
    reversal_probs = dict.fromkeys(unknown_families, 0.5)
    return make_cart_pole(**{"reversal_probs": reversal_probs} | arguments)


def make_hopper(**arguments: Any) -> HiddenContext:
    """Hopper-v5 under hidden gravity. It needs MuJoCo.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    return make_task("Hopper-v5", apply_to_mujoco, LOCOMOTION_GRAVITY, **arguments)


def make_half_cheetah(**arguments: Any) -> HiddenContext:
    """HalfCheetah-v5 under hidden gravity. It needs MuJoCo.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    return make_task("HalfCheetah-v5", apply_to_mujoco, LOCOMOTION_GRAVITY, **arguments)


def make_walker2d(**arguments: Any) -> HiddenContext:
    """Walker2d-v5 under hidden gravity. It needs MuJoCo.

    Args:
        **arguments: The keyword arguments of `make_task`.

    Returns:
        The env, whose `unwrapped` is the simulator.
    """
    return make_task("Walker2d-v5", apply_to_mujoco, LOCOMOTION_GRAVITY, **arguments)
