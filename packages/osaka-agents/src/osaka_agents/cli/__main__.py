"""Lets `python -m osaka_agents.cli` stand in for `osaka`."""

from osaka_agents.cli import main

raise SystemExit(main())
