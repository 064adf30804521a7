"""`osaka data`."""

import sys
from typing import Any

from osaka_agents.cli import flags, tables
from osaka_agents.experiments.datasets import data


@flags.add_flags_of(data)
def execute_command(
    env_id: str | None = None, /, *, json: flags.JsonFlag = False, **options: Any
) -> int:
    """Print the status of each data set."""
    if (rows := data(env_id, **options)) or json:
        flags.print_result(rows, tables.show_data, as_json=json)
    else:
        print(f"{env_id} needs no data files.")
    if "sheet" in options:
        print(f"Contact sheet: {options['sheet']}", file=sys.stderr)
    is_checked = options.get("prepare") or options.get("verify")
    return bool(is_checked) and any(row["problem"] for row in rows)
