"""`osaka check-agent`."""

import traceback
from typing import Any

from osaka_agents.cli import flags
from osaka_agents.experiments.plans import AgentSpec
from osaka_agents.runner.agent_checker import AgentError, check_agent


@flags.add_flags_of(check_agent, flags.make_env)
def execute_command(env: flags.EnvArgument, /, *, agent: flags.AgentFlag, **options: Any) -> int:
    """Print the checks that the agent fails."""
    length = {"steps": options.pop("steps")} if "steps" in options else {}
    env_instance, spec = flags.make_env(env, **options), AgentSpec.parse(agent)
    try:
        with flags.redirect_agent_output():
            check_agent(spec.name, env_instance, **length, **spec.settings)
    except AgentError as error:
        if error.__cause__:
            traceback.print_exception(error.__cause__)
        print(f"{spec.label}: {error}")
        return 1
    print(f"{spec.label} passes every check on {env}.")
    return 0
