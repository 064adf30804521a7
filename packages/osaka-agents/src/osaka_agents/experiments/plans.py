"""Plans of runs: an agent on an env, with the identity under which its results are stored."""

import dataclasses
import logging
import secrets
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym

from osaka_agents.common.hashing import HASH_LENGTH, compute_hash, extend_hash
from osaka_agents.common.imports import add_working_directory_to_path
from osaka_agents.common.settings import describe_unknown_name
from osaka_agents.experiments.determinism import is_deterministic_run
from osaka_agents.experiments.specs import parse_spec
from osaka_agents.runner.factory import make
from osaka_agents.runner.identity.run_spec import RunSpec
from osaka_agents.runner.identity.sources import describe_code
from osaka_agents.runner.privileges import apply_privilege, create_pretraining_envs
from osaka_agents.runner.provenance import get_provenance, needs_pretraining
from osaka_agents.runner.registry import BUILT_IN
from osaka_agents.runner.tuning_prefix import find_prefix_length
from osaka_agents.runner.vector_evaluation import can_vectorize
from osaka_agents.storage.checkpoints import get_checkpoint_interval
from osaka_env import Result
from osaka_env.core.env import is_control
from osaka_env.core.protocols import LimitsVectorization, implements
from osaka_env.evaluation.loop import check_run
from osaka_env.evaluation.probes import check_probes
from osaka_env.utils.validation import check_integer
from osaka_env.wrappers.feedback import WRAPPERS

logger = logging.getLogger(__name__)

MAX_RUNS = 100_000

Env = gym.Env[Any, Any]
AgentLike = str | type | Mapping[str, Any]


@dataclass(frozen=True)
class EnvSpec:
    """A Gymnasium id, its arguments, and its wrappers from innermost to outermost."""

    id: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[str] = ()

    def add_arguments(self, *others: Mapping[str, Any], **arguments: Any) -> "EnvSpec":
        """Return a copy with more arguments. Keyword arguments that are `None` are ignored."""
        merged = dict(self.arguments)
        for added in (*others, {k: v for k, v in arguments.items() if v is not None}):
            if duplicates := merged.keys() & added.keys():
                raise ValueError(
                    f"{duplicates.pop()} is given twice among the arguments of {self.id}"
                )
            merged |= added
        return dataclasses.replace(self, arguments=merged)

    def make(self) -> Env:
        """Build a new env."""
        if ":" in self.id:
            add_working_directory_to_path()
        env = gym.make(self.id, **self.arguments)
        for name, arguments in map(parse_spec, self.wrappers):
            if name not in WRAPPERS:
                raise ValueError(describe_unknown_name("wrapper", name, WRAPPERS))
            env = WRAPPERS[name](env, **arguments)
        return env


def build_env(
    env_id: str, alpha: float | None, env_args: Mapping[str, Any], wrappers: Sequence[str] = ()
) -> Env:
    """Build the env that a command's arguments describe."""
    return EnvSpec(env_id, env_args, wrappers).add_arguments(alpha=alpha).make()


@dataclass(frozen=True)
class AgentSpec:
    """An agent's name or class, the keyword arguments of `make`, and its name in results."""

    name: str | type
    settings: Mapping[str, Any]
    label: str

    @classmethod
    def parse(cls, spec: AgentLike) -> "AgentSpec":
        """Parse `name,setting=value,...`, a class, or a dict of settings with an `"agent"`."""
        name: Any
        if isinstance(spec, str):
            (name, settings), label = parse_spec(spec), spec
        else:
            settings = dict(spec) if isinstance(spec, Mapping) else {"agent": spec}
            if not isinstance(name := settings.pop("agent", None), str | type):
                raise TypeError(f"expected an agent's name or class, or a dict with one: {spec!r}")
            label = ",".join(
                [name if isinstance(name, str) else name.__name__, *format_assignments(settings)]
            )
        if "seed" in settings:
            raise ValueError(f"{label!r} sets a seed, but each agent gets the seed of its run")
        return cls(name, settings, str(settings.pop("label", label)))

    def add_settings(self, settings: Mapping[str, Any]) -> "AgentSpec":
        """Return a copy with `settings` added, also to the label."""
        label = ",".join([self.label, *format_assignments(settings)])
        return AgentSpec(self.name, {**self.settings, **settings}, label)

    def make(self, env: Env, seed: int = 0, device: str = "cpu") -> Any:
        """Build a new agent. A `device` among the settings overrides the argument."""
        return make(self.name, env, seed=seed, **{"device": device, **self.settings})


@dataclass(frozen=True)
class RunPlan:
    """A validated combination of an agent and an env, to be run with any seed.

    Attributes:
        spec: The hashes of its inputs, which a worker must find unchanged.
        variant: A hash of all that determines its results apart from the seed. If some of that is
            unknown, it is a random token that no stored run has.
        auto_vectorize_on: The device types on which its seeds are vectorized by default, or `None`
            if they cannot be vectorized.
        is_deterministic: Whether every seed gives the same run.
    """

    agent: AgentSpec
    env: EnvSpec
    steps: int | None
    save_predictions: bool
    probe_every: int | None
    spec: RunSpec
    variant: str
    auto_vectorize_on: Sequence[str] | None
    is_deterministic: bool

    @classmethod
    def build(
        cls,
        agent_spec: AgentSpec,
        env_spec: EnvSpec,
        env: Env,
        steps: int | None = None,
        save_predictions: bool = False,
        probe_every: int | None = None,
    ) -> "RunPlan":
        """Build the agent once on `env`, so that invalid arguments raise before any run starts."""
        spec = RunSpec.build(agent := agent_spec.make(env), env)
        identity = spec.hash_run(*check_run(agent, env, 0, steps))
        check_probes(env, probe_every)
        _check_pretraining(agent, env)
        is_limited = implements(agent, LimitsVectorization)
        devices = tuple(agent.auto_vectorize_on) if is_limited else ("cpu", "cuda")
        return cls(
            agent_spec,
            env_spec,
            steps,
            save_predictions,
            probe_every,
            spec,
            identity or secrets.token_hex(HASH_LENGTH // 2),
            devices if can_vectorize(agent) and not (is_control(env) or probe_every) else None,
            is_deterministic_run(agent, env_spec.id, env_spec.wrappers),
        )

    @property
    def code_roots(self) -> frozenset[Path]:
        """The user's files and packages that a remote worker needs."""
        return self.spec.code_roots | describe_code([self.env.id.rpartition(":")[0]]).roots

    def compute_key(self, seed: int) -> str:
        """Return the hash that identifies the run of `seed`, whatever its label."""
        key = compute_hash([self.variant, seed, self.save_predictions])
        return extend_hash(key, probe_every=self.probe_every)

    def describe_identity(self, seed: int) -> dict[str, Any]:
        """Return the entries of `Result.about` that identify the run of `seed`."""
        identity = {"key": self.compute_key(seed), "variant": self.variant}
        return identity | ({"deterministic": True} if self.is_deterministic else {})

    def matches_files(self, result: Result) -> bool:
        """Return whether the paths in the settings had their planned content when `result` ran."""
        expected = self.spec.files_hash
        return result.about.get("fingerprints", {}).get("files", expected) == expected


def _check_pretraining(agent: Any, env: Env) -> None:
    """Raise the errors of the pre-training envs early, before other agents have run."""
    env = apply_privilege(agent, env)
    if needs_pretraining(agent):
        make_env = create_pretraining_envs(agent, env)
        if get_provenance(agent).name in BUILT_IN:  # Another agent may never call `make_env`.
            make_env("pretrain").close()


def format_assignments(values: Mapping[str, Any]) -> list[str]:
    """Format each item as `key=value`."""
    return [f"{key}={value}" for key, value in values.items()]


def list_seeds(seeds: int | Iterable[int]) -> list[int]:
    """Return seeds 0 to N-1 for a number N, or else the validated `seeds`."""
    if not isinstance(seeds, Iterable):
        seeds = range(check_integer("seeds", seeds, minimum=1, maximum=MAX_RUNS))
    seeds = [check_integer("seed", seed, minimum=0) for seed in seeds]
    if len(set(seeds)) < len(seeds):
        raise ValueError(f"a seed is given twice in {seeds}, and would count twice in the means")
    return seeds


def ensure_list(values: Any) -> list[Any]:
    """Convert an iterable to a list, and wrap a string, mapping, class or scalar in one."""
    is_collection = isinstance(values, Iterable) and not isinstance(values, str | Mapping | type)
    return list(values) if is_collection else [values]


def plan_runs(
    env_specs: Sequence[EnvSpec],
    agent_specs: Sequence[AgentSpec],
    *,
    steps: int | None = None,
    save_predictions: bool = False,
    probe_every: int | None = None,
) -> list[RunPlan]:
    """Plan every agent on every env, ordered by env and then by agent."""
    if not (env_specs and agent_specs):
        raise ValueError("there is nothing to run: name at least one env and one agent")
    for label, count in Counter(agent.label for agent in agent_specs).items():
        if count > 1:
            raise ValueError(f"two agents are called {label!r}: give one of them another label=")
    get_checkpoint_interval()  # An invalid environment variable would otherwise fail each run.
    plans = []
    for env_spec in env_specs:
        if steps is not None:
            horizon = {"horizon": check_integer("steps", steps, minimum=1)}
            env_spec = dataclasses.replace(env_spec, arguments={**horizon, **env_spec.arguments})
        env = env_spec.make()
        # All agents skip the rows that any of them was tuned on, so that their scores compare.
        warm_up = max(find_prefix_length(each.settings.get("preset"), env) for each in agent_specs)
        if warm_up and "warm_up" not in env_spec.arguments:
            logger.warning("a preset was tuned on the first %d steps: not scoring them", warm_up)
            env = (env_spec := env_spec.add_arguments(warm_up=warm_up)).make()
        options = (steps, save_predictions, probe_every)
        plans += [RunPlan.build(agent, env_spec, env, *options) for agent in agent_specs]
    return plans
