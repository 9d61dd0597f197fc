"""The fedskew command, run in this process."""

import inspect

from typer.testing import CliRunner

from fedskew.cli.app import app

# The lowest Flower needs a Click that mixes the two output streams unless it is told not to.
APART = {"mix_stderr": False} if "mix_stderr" in inspect.signature(CliRunner).parameters else {}


class Shell:
    def __call__(self, *words):
        result = CliRunner(**APART).invoke(app, list(map(str, words)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result

    def error(self, *words):
        """The one message of a command that must fail as a user's mistake."""
        result = CliRunner(**APART).invoke(app, list(map(str, words)), catch_exceptions=False)
        errors = [line for line in result.stderr.splitlines() if line.startswith("Error")]
        assert (result.exit_code, len(errors)) == (2, 1), result.output
        return errors[0]
