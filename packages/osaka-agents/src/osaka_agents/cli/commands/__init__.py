"""One module for each subcommand, whose `execute_command` returns the exit status."""
