"""Run a command that a report printed, as a user would paste it."""

import json
import shlex

from click.testing import CliRunner

from calwrap.cli import main


def run_command(command):
    """Run a `calwrap wrap` command, insist on success, and return the new file's manifest."""
    result = CliRunner().invoke(main, [*shlex.split(command)[1:], "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["model"]
