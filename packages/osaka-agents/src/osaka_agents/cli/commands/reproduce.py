"""`osaka reproduce`."""

import functools
from typing import Any

from osaka_agents.cli import flags
from osaka_agents.cli.comparisons import show_comparison
from osaka_agents.papers.reproduction import reproduce


@flags.add_flags_of(reproduce)
def execute_command(
    table: str,
    /,
    *,
    seed: flags.SeedList = None,
    json: flags.JsonFlag = False,
    markdown: flags.MarkdownFlag = False,
    **options: Any,
) -> int:
    """Run the missing rows, and print the table."""
    flags.check_output_format(json=json, markdown=markdown)
    rows = reproduce(table, **flags.merge_seeds(options, seed))
    flags.print_result(rows, functools.partial(show_comparison, markdown=markdown), as_json=json)
    return any(row["diverged"] for row in rows)
