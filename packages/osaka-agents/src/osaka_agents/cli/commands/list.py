"""`osaka list`."""

from osaka_agents.cli import tables
from osaka_agents.cli.flags import JsonFlag, print_result
from osaka_agents.runner import catalogue


def execute_command(agent: str | None = None, /, *, json: JsonFlag = False) -> None:
    """Print the catalogue.

    Args:
        agent: The agent whose settings and presets are shown.
    """
    show = tables.show_settings if agent else tables.show_catalogue
    print_result(catalogue.list(agent), show, as_json=json)
