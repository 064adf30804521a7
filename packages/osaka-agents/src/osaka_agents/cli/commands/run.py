"""`osaka run`."""

import sys
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import osaka_env
from osaka_agents.cli import flags, tables
from osaka_agents.experiments.runs import run
from osaka_agents.experiments.summaries import summarise


@flags.add_flags_of(run)
def execute_command(
    env: flags.EnvArgument,
    /,
    *,
    agent: Annotated[tuple[str, ...], Parameter(help=flags.AGENT_HELP, show_default=" ".join)] = (
        "c-maml",
    ),
    seed: flags.SeedList = None,
    plot: Annotated[flags.ImagePath, Parameter(help="Plot the first seed's scores.")] = None,
    json: flags.JsonFlag = False,
    **options: Any,
) -> int:
    """Score the agents, and print a table or one line of JSON for each."""
    if options.get("save_predictions") and "out" not in options:
        raise ValueError("--save-predictions needs --out, the directory to save them in")
    if plot:
        Path(plot).parent.mkdir(parents=True, exist_ok=True)
    with flags.redirect_agent_output():
        results = run(env, agent, **flags.merge_seeds(options, seed))
    if json:
        print(*map(dumps, summarise(results)), sep="\n")
    else:
        tables.show_scores(summarise(results))
    if "out" in options:
        print(f"Results: {options['out']}", file=sys.stderr)
    if plot:
        first_seed = results[0].about["seed"]
        osaka_env.plot([result for result in results if result.about["seed"] == first_seed], plot)
        print(f"Plot: {plot}", file=sys.stderr)
    return any(result.diverged for result in results)
