"""The `osaka` command. Each subcommand calls the Python function of the same name."""

import io
import sys
from collections.abc import Sequence

from cyclopts import App, CycloptsError, Parameter

from osaka_agents.cli.errors import is_input_error
from osaka_agents.common.memory import retain_freed_memory

COMMANDS = {
    "list": "Show the envs and agents, or one agent's settings.",
    "run": "Score agents on a stream.",
    "compare": "Run a resumable grid of agents, envs, settings and seeds.",
    "report": "Write the tables, figures and HTML page of stored runs.",
    "tune": "Search an agent's settings, and write the best as a preset.",
    "check-agent": "Check that an agent follows the protocol.",
    "pretrain": "Pre-train an agent, and cache its weights.",
    "reproduce": "Run the missing rows of a paper's table, and print them beside the paper's.",
    "leaderboard": "Run the missing rows of the leaderboard, and print it.",
    "data": "Locate, prepare, verify or draw data sets.",
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 1 for a failed run, 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # An ASCII terminal cannot encode "±".
        sys.stdout.reconfigure(errors="replace")
    argv = sys.argv[1:] if argv is None else list(argv)
    retain_freed_memory()
    try:
        command, bound, unparsed = build_app().parse_args(
            argv, print_error=False, exit_on_error=False
        )
        return int(command(*bound.args, **bound.kwargs, **dict.fromkeys(unparsed, argv)) or 0)
    except KeyboardInterrupt:
        print("osaka: interrupted", file=sys.stderr)
        return 130
    except Exception as error:
        if not (isinstance(error, CycloptsError) or is_input_error(error)):
            raise
        print(f"osaka: error: {error}", file=sys.stderr)
        return 2


def build_app() -> App:
    """Return the parser of the whole command line."""
    app = App(
        "osaka",
        help="The OSAKA continual-learning benchmark.",
        default_parameter=Parameter(negative=(), consume_multiple=1, json_list=False),
        verbose=False,
    )
    # Commands are imported on use, so that `osaka --help` loads none of their libraries.
    for index, (name, summary) in enumerate(COMMANDS.items()):
        path = f"osaka_agents.cli.commands.{name.replace('-', '_')}:execute_command"
        app.command(path, name=name, help=summary, sort_key=index)
    return app
