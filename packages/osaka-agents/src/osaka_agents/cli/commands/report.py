"""`osaka report`."""

import sys
from typing import Annotated, Any

from cyclopts import Parameter

from osaka_agents.cli import flags, tables
from osaka_agents.reports.reporting import get_report_directory, report


@flags.add_flags_of(report)
def execute_command(
    stores: Annotated[list[str], Parameter(help="Directories of stored runs.")],
    /,
    *,
    json: flags.JsonFlag = False,
    **options: Any,
) -> None:
    """Write the report, and print its tables."""
    flags.print_result(report(stores, **options), tables.show_statistics, as_json=json)
    page = get_report_directory(stores[0], options.get("out")) / "report.html"
    print(f"Report: {page}, with the tables and figures beside it", file=sys.stderr)
