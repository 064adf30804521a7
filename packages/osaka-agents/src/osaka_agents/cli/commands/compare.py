"""`osaka compare`."""

import sys
from typing import Annotated, Any

from cyclopts import Parameter

from osaka_agents.cli import flags, tables
from osaka_agents.experiments.comparison import compare, read_comparison
from osaka_agents.reports.tables import tabulate_results


@flags.add_flags_of(compare)
def execute_command(
    envs: Annotated[list[str], Parameter(help="Env ids, as in `ID,key=value`, or a TOML file.")],
    /,
    *,
    agents: Annotated[list[str] | None, Parameter(alias="--agent", help=flags.AGENT_HELP)] = None,
    alpha: list[float] | None = None,
    seed: flags.SeedList = None,
    json: flags.JsonFlag = False,
    **options: Any,
) -> int:
    """Run the comparison, and print its tables. Flags override the entries of a TOML file."""
    is_file = len(envs) == 1 and envs[0].lower().endswith(".toml")
    arguments = read_comparison(envs[0]) if is_file else {"envs": envs}
    arguments |= {key: value for key, value in [("agents", agents), ("alpha", alpha)] if value}
    arguments |= flags.merge_seeds(options, seed)
    for missing in {"envs", "agents"} - arguments.keys():
        raise ValueError(f"no {missing} are named, by a flag or in a TOML file")
    with flags.redirect_agent_output():
        results, failures, skipped = compare(**arguments)
    flags.print_result(tabulate_results(results), tables.show_statistics, as_json=json)
    for trace in dict.fromkeys(failure.traceback for failure in failures if failure.traceback):
        print(trace, file=sys.stderr)
    counts = f"{len(results) - skipped} ran, {skipped} were stored, {len(failures)} failed"
    print(f"{counts}. Next: osaka report {arguments.get('out', 'runs/compare')}", file=sys.stderr)
    return bool(failures) or any(result.diverged for result in results)
