"""A hidden context for any Gymnasium env, and a wrapper that adds it to the observations."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from osaka_env.core.benchmark import get_default_family_probs
from osaka_env.core.chain import ContextChain, Schedule
from osaka_env.core.schedules import Milestones, Visits, make_schedule
from osaka_env.core.stream import Phase, check_phase, check_same_settings
from osaka_env.utils.seeding import create_rng, draw_seed
from osaka_env.utils.validation import check_family_probs, check_integer
from osaka_env.wrappers.context_families import ContextFamilies, Families
from osaka_env.wrappers.snapshots import is_mujoco, restore_snapshot, take_snapshot

DEFAULT_ALPHAS = {"episode": 0.7, "step": 0.998}
EXPECTED_SWITCHES = 45  # In a run of the default length, so that 99% of seeds have 30 or more.

Env = gym.Env[Any, Any]
ApplyContext = Callable[[Any, Mapping[str, float]], None]


class HiddenContext(gym.Wrapper[Any, Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Changes the parameters of an env according to a schedule that the agent cannot observe.

    The spaces, rewards and time limit are those of the wrapped env. The sequence of contexts
    depends only on the seed of `reset`, and never on actions.

    Args:
        env: Any env.
        apply: Called as `apply(env.unwrapped, parameters)` to set a dict of parameters, whenever
            they change and after a copy. The env's own `reset` must not overwrite them.
        families: For each family name, a dict from parameter name to a number, `(low, high)` or a
            `Coin`. The first family is the known one, on which agents pre-train.
        alpha: The probability of keeping the context; by default 0.7 per episode or 0.998 per step.
        switch: When the schedule advances: at each unseeded reset (`"episode"`), or at each
            `"step"`. This is also the unit of `sequence`, `curriculum` and `drift`.
        phase: In `"pretrain"` and `"validation"`, each episode has a new context of the known
            family.
        family_probs: The probability of each family at a switch; by default 0.5 for the first, and
            equal for the others.
        n_contexts: The size of a fixed pool of contexts, or `None` for a new one at each switch.
        sequence: A fixed, repeating order of contexts in place of the Markov chain. Each entry is
            `(family, duration)`, or `(family, duration, name)` for a context that recurs.
        curriculum: The `family_probs` at some times. They are interpolated linearly.
        drift: The duration over which the parameters move linearly to those of a new context. With
            1 they change at once, as a parameter with a `Coin` always does.
        episodes: The number of episodes in an evaluation; by default the length of `sequence`, or
            enough for about 45 switches.
        horizon: The number of steps in an evaluation, as an alternative to `episodes`.
        identity: JSON values that differ whenever `env` or `apply` does. Without them,
            pre-training is not cached.

    Attributes:
        parameters: The parameters that the next step uses.

    Raises:
        TypeError: If `apply` is not callable.
        ValueError: If an argument is out of range, or conflicts with another.
    """

    def __init__(
        self,
        env: Env,
        apply: ApplyContext,
        families: Families,
        *,
        alpha: float | None = None,
        switch: Literal["episode", "step"] = "episode",
        phase: Phase = "continual",
        family_probs: Sequence[float] | None = None,
        n_contexts: int | None = None,
        sequence: Visits | None = None,
        curriculum: Milestones | None = None,
        drift: int = 1,
        episodes: int | None = None,
        horizon: int | None = None,
        identity: Mapping[str, Any] | None = None,
    ) -> None:
        arguments = {k: v for k, v in locals().items() if k not in ("self", "env", "__class__")}
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **arguments)
        gym.Wrapper.__init__(self, env)
        if switch not in DEFAULT_ALPHAS:
            raise ValueError(f"switch must be 'episode' or 'step', got {switch!r}")
        if not callable(apply):
            raise TypeError(f"apply must be a function of the env and a context, got {apply!r}")
        self.families, self._apply = ContextFamilies(families), apply
        self.family_names, self.phase = self.families.names, check_phase(phase)
        default_probs = get_default_family_probs(len(families))
        self._schedule: Any = make_schedule(
            self.family_names,
            default_probs,
            alpha=DEFAULT_ALPHAS[switch] if alpha is None and sequence is None else alpha,
            family_probs=family_probs,
            n_contexts=n_contexts,
            sequence=sequence,
            curriculum=curriculum,
        )
        self._drift = check_integer("drift", drift, minimum=1)
        self._advances_each_step = switch == "step" and phase == "continual"
        # A stationary chain samples how long a context lasts, which is faster than a draw per step.
        self._samples_durations = self._advances_each_step and type(self._schedule) is ContextChain
        self.episodes, self.horizon = _resolve_run_length(episodes, horizon, self._schedule, switch)

        probs = default_probs if family_probs is None else family_probs
        self._family_probs = check_family_probs(probs, self.family_names)
        description = {**(identity or {}), "families": self.families.description}
        pretraining_probs = {"family_probs": self._family_probs}
        self.identity = description | pretraining_probs if identity else {}
        self.settings: dict[str, Any] = description | {"phase": phase}
        if phase == "continual":
            self.settings |= self._schedule.settings | {"switch": switch}
            self.settings |= {"drift": self._drift} if self._drift > 1 else {}
        else:
            self.settings |= pretraining_probs
            self._schedule, self._drift = ContextChain(alpha=0, family_probs=[1]), 1
        self.parameters: dict[str, float] = {}
        self._is_started = False
        self.env.unwrapped.family_names = self.family_names  # type: ignore[attr-defined]

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Start an episode.

        Args:
            seed: Restarts the schedule, and seeds the wrapped env.
            options: Passed to the wrapped env.

        Returns:
            The observation, and the env's info with `context`, `family` and each parameter.
        """
        if seed is not None or not self._is_started:
            rng = np.random.default_rng() if seed is None else create_rng(seed, self.phase)
            self._is_started, self._scored_context = True, None
            self._schedule.restart(draw_seed(rng))
            self._remaining_steps = self._sample_wait()
            self._enter_context({}, self._drift)
        elif not self._advances_each_step:
            self._advance()
        obs, info = self.env.reset(seed=seed, options=options)
        return obs, info | self._reset_info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        """Take a step in the current context.

        Args:
            action: An action of the wrapped env.

        Returns:
            `(obs, reward, terminated, truncated, info)`. `info` has the keys that `reset` adds, and
            `switched`, `score` and `scored`.

        Raises:
            ResetNeeded: If `reset` has not been called.
        """
        if not self._is_started:
            raise gym.error.ResetNeeded("call reset() before step()")
        obs, reward, terminated, truncated, info = self.env.step(action)
        info = info | self._step_info if info else self._step_info.copy()
        info["score"] = reward = float(reward)
        if self._scored_context != (number := info["context"]):
            info["switched"], self._scored_context = self._scored_context is not None, number
        if self._advances_each_step:
            self._remaining_steps -= 1
            if not self._remaining_steps or self._drift_age < self._drift:
                self._advance()
        return obs, reward, terminated, truncated, info

    def make_pretraining_env(self, phase: Phase, *, all_families: bool = False) -> "HiddenContext":
        """Build an independent copy of this env for pre-training.

        Args:
            phase: `"pretrain"` or `"validation"`.
            all_families: Whether contexts come from all families, or only from the known one.

        Returns:
            An env that samples a new context for each episode.
        """
        env = self._wrap_env(copy.deepcopy(self.env), **self._saved_kwargs | {"phase": phase})
        if all_families:
            env._schedule = ContextChain(0, self._family_probs)
        return env

    def stratify_family(self, index: int, count: int) -> None:
        """Keep one family in this pre-training env, which is one of `count` that run in parallel.

        The envs are divided among the families in proportion to their probabilities, so a family
        with short episodes still gets its share of steps. Nothing changes if a family would get
        no env. Call `reset` with a seed afterwards.

        Args:
            index: This env's index, from 0 to `count - 1`.
            count: The number of parallel envs.

        Raises:
            ValueError: If this env's phase is `"continual"`.
        """
        if self.phase == "continual":
            raise ValueError("stratify_family applies only to a pre-training env")
        probs = self._schedule.settings["family_probs"]
        families = np.searchsorted(np.cumsum(probs), (np.arange(count) + 0.5) / count, "right")
        if 1 < len(set(families)) == np.count_nonzero(probs):
            self._schedule = ContextChain(0, np.eye(len(probs))[families[index]].tolist())

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            The state of the schedule and the simulator, as arrays and JSON values.

        Raises:
            ResetNeeded: If `reset` has not been called.
            TypeError: If the simulator is neither MuJoCo nor a classic control env.
        """
        if not self._is_started:
            raise gym.error.ResetNeeded("call reset() before state_dict()")
        return {
            "settings": copy.deepcopy(self.settings),
            "chain": self._schedule.state_dict(),
            "scored_context": self._scored_context,
            "remaining": self._remaining_steps if self._remaining_steps < math.inf else None,
            "simulator": take_snapshot(self.env),
        } | ({"drift": [dict(self._drift_start), self._drift_age]} if self._drift > 1 else {})

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.

        Raises:
            ValueError: If `state` is from an env with different settings.
        """
        check_same_settings(state["settings"], self.settings)
        self._schedule.load_state_dict(state["chain"])
        self._is_started, self._scored_context = True, state["scored_context"]
        self._remaining_steps = state["remaining"] or math.inf
        self._enter_context(*state.get("drift", ({}, 1)))
        restore_snapshot(self.env, state["simulator"])

    def __getstate__(self) -> tuple[dict[str, Any], Any, Any]:
        """Add the simulator's state and spec, since copying a MuJoCo env only rebuilds it."""
        snapshot = take_snapshot(self.env) if self._is_started and is_mujoco(self.env) else None
        return self.__dict__, snapshot, self.env.unwrapped.spec

    def __setstate__(self, state: tuple[dict[str, Any], Any, Any]) -> None:
        attributes, snapshot, spec = state
        self.__dict__ |= attributes
        vars(self.env.unwrapped).update(spec=spec, family_names=self.family_names)
        if self._is_started:
            self._apply(self.env.unwrapped, self.parameters)
        if snapshot:
            restore_snapshot(self.env, snapshot)

    def _wrap_env(self, env: Env, **arguments: Any) -> "HiddenContext":
        return HiddenContext(env, **arguments)

    def _sample_wait(self) -> float:
        """Return the number of steps until `step` advances the schedule."""
        if self._samples_durations:
            return self._schedule.sample_duration()
        return 1 if self._advances_each_step else math.inf

    def _advance(self) -> None:
        """Advance the schedule if that is due, and any drift, by one step or episode."""
        previous = self._schedule.context
        if not self._samples_durations:
            self._schedule.advance()
        elif not self._remaining_steps:
            self._schedule.switch_context()
        self._remaining_steps = self._remaining_steps or self._sample_wait()
        if self._schedule.context != previous:
            self._enter_context(self.parameters, drift_age=1)
        elif self._drift_age < self._drift:
            self._drift_age += 1
            self._apply_parameters()

    def _enter_context(self, drift_start: dict[str, float], drift_age: int) -> None:
        """Make the schedule's current context the target of a drift from `drift_start`."""
        family, rng = self._schedule.context.family, self._schedule.create_context_rng()
        self._target = self.families.sample_parameters(family, rng)
        self._drift_start, self._drift_age = drift_start, drift_age
        self._apply_parameters()

    def _apply_parameters(self) -> None:
        """Set the current parameters in the simulator and in `info`."""
        number, family = self._schedule.context
        self.parameters = self._target
        if (fraction := self._drift_age / self._drift) < 1:
            endpoints = (self._drift_start, self._target)
            self.parameters = self.families.interpolate_parameters(*endpoints, fraction)
        self._reset_info: dict[str, Any] = {"context": number, "family": family, **self.parameters}
        self._step_info = self._reset_info | {"switched": False, "score": 0.0, "scored": True}
        self._apply(self.env.unwrapped, self.parameters)


def _resolve_run_length(
    episodes: int | None, horizon: int | None, schedule: Schedule, switch: str
) -> tuple[int | None, int | None]:
    """Return `(episodes, horizon)`, of which exactly one is `None`."""
    if episodes is not None and horizon is not None:
        raise ValueError(f"episodes={episodes} and horizon={horizon} are mutually exclusive")
    if episodes is not None:
        return check_integer("episodes", episodes, minimum=1), None
    if horizon is not None:
        return None, check_integer("horizon", horizon, minimum=1)
    if (length := schedule.length) is None:
        switch_probability = 1 - schedule.settings["alpha"] or 1 - DEFAULT_ALPHAS[switch]
        length = math.ceil(round(EXPECTED_SWITCHES / switch_probability, 6))
    return (length, None) if switch == "episode" else (None, length)


class ShowContext(gym.ObservationWrapper[Any, Any, Any], gym.utils.RecordConstructorArgs):
    """Appends the non-constant context parameters to each observation, for an oracle agent.

    Each parameter is scaled so that its range over all families is [-1, 1].

    Args:
        env: An env with a `HiddenContext`, whose observations are float vectors.

    Attributes:
        shown: The names of the appended parameters, in order.
        context_bounds: For each of those names, the values that are scaled to -1 and 1.

    Raises:
        TypeError: If `env` has no `HiddenContext`, or other observations.
    """

    def __init__(self, env: Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.ObservationWrapper.__init__(self, env)
        if not env.has_wrapper_attr("make_pretraining_env"):
            raise TypeError(f"ShowContext needs an env with a HiddenContext, got {env}")
        space = env.observation_space
        if not isinstance(space, spaces.Box) or len(space.shape) != 1 or space.dtype.kind != "f":
            raise TypeError(f"ShowContext needs observations that are float vectors, got {space}")
        self._hidden_context: HiddenContext = env.get_wrapper_attr("make_pretraining_env").__self__
        self.context_bounds = self._hidden_context.families.compute_bounds()
        self.shown = tuple(self.context_bounds)
        ones = np.ones(len(self.shown), space.dtype)
        low, high = np.append(space.low, -ones), np.append(space.high, ones)
        self.observation_space = spaces.Box(low, high, dtype=space.dtype.type)
        inner, identity = (env.get_wrapper_attr(name) for name in ("settings", "identity"))
        self.settings = inner | {"wrappers": [*inner.get("wrappers", []), {"name": "ShowContext"}]}
        self.identity = identity and identity | {"shows_context": True}

    def observation(self, observation: np.ndarray) -> np.ndarray:
        """Append the context of the next step.

        Args:
            observation: An observation of the wrapped env, of shape `(size,)`.

        Returns:
            An array of shape `(size + len(shown),)`.
        """
        values, bounds = self._hidden_context.parameters, self.context_bounds.items()
        scaled = [2 * (values[key] - low) / (high - low) - 1 for key, (low, high) in bounds]
        return np.concatenate([observation, scaled], dtype=observation.dtype)

    def state_dict(self) -> dict[str, Any]:
        """Export the state.

        Returns:
            The state of the wrapped `HiddenContext`.
        """
        return self._hidden_context.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Restore a state.

        Args:
            state: A value that `state_dict` returned.
        """
        self._hidden_context.load_state_dict(state)
