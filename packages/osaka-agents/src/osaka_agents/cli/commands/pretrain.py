"""`osaka pretrain`."""

import shlex
from typing import Annotated, Any

from cyclopts import Parameter

from osaka_agents.cli import flags
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.runner.evaluation import pretrain


@flags.add_flags_of(flags.make_env)
def execute_command(
    env: flags.EnvArgument,
    /,
    *,
    agent: flags.AgentFlag = "c-maml",
    seed: int = 0,
    out: str | None = None,
    device: str = "auto",
    quiet: bool = False,
    argv: Annotated[list[str], Parameter(parse=False)],
    **options: Any,
) -> None:
    """Pre-train the agent.

    Args:
        seed: The agent's seed.
        out: A new file for the weights, which the setting `weights=FILE` loads.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        quiet: Show no progress.
    """
    env_instance, spec = flags.make_env(env, **options), AgentSpec.parse(agent)
    instance, command = spec.make(env_instance, seed, device), shlex.join(["osaka", *argv])
    pretrain(instance, env_instance, out=out, command=command, progress=not quiet)
    print(f"Pre-trained {spec.name}" + (f"; use it with weights={out}" if out else ""))
