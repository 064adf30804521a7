"""`osaka tune`."""

from typing import Any

from osaka_agents.cli import flags, tables
from osaka_agents.experiments.tuning import tune


@flags.add_flags_of(tune)
def execute_command(
    env: flags.EnvArgument,
    /,
    *,
    agent: flags.AgentFlag,
    json: flags.JsonFlag = False,
    **options: Any,
) -> None:
    """Run the study, and print its best settings."""
    with flags.redirect_agent_output():
        outcome = tune(env, agent, **options)
    flags.print_result(outcome, tables.show_tuning, as_json=json)
