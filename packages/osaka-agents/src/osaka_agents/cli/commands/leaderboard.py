"""`osaka leaderboard`."""

import functools
from typing import Any

from osaka_agents.cli import flags
from osaka_agents.cli.leaderboards import show_leaderboards
from osaka_agents.papers.leaderboards import DEFAULT_PLAN, leaderboard


@flags.add_flags_of(leaderboard)
def execute_command(
    plan: str = DEFAULT_PLAN,
    /,
    *,
    seed: flags.SeedList = None,
    json: flags.JsonFlag = False,
    markdown: flags.MarkdownFlag = False,
    **options: Any,
) -> int:
    """Run the missing rows, and print the leaderboards."""
    flags.check_output_format(json=json, markdown=markdown)
    boards = leaderboard(plan, **flags.merge_seeds(options, seed))
    show = functools.partial(show_leaderboards, markdown=markdown)
    flags.print_result(boards, show, as_json=json)
    return any(board["errors"] for board in boards)
