"""Whole commands for a reader to paste. The sweep's folder is filled in by whoever shows them."""

import shlex
from typing import NamedTuple

from sweeps.definition.spec import RuleChanges
from sweeps.selection.choice import Choice


class Command(NamedTuple):
    """A command on the sweep's folder.

    Attributes:
        options: What follows the folder, quoted for a shell.
        then: A second command, which runs if this one succeeds.
    """

    verb: str
    options: str = ""
    then: str = ""

    def on(self, folder: str) -> str:
        """Return its text, given a folder that is quoted for a shell."""
        first = f"uqsweep {self.verb} {folder} {self.options}".rstrip()
        return f"{first} && {self.then}" if self.then else first


def command(verb: str, choice: Choice, *words: str, then: str = "") -> Command:
    """Return a command that asks about the same model under the same rules, with further words."""
    named = ["--config", choice.winner.config.id] if choice.is_named and "--config" not in words else []
    options = [rule_options(choice, choice.criteria.changes), shlex.join([*named, *words])]
    return Command(verb, " ".join(filter(None, options)), then)


def rule_options(choice: Choice, changes: RuleChanges) -> str:
    """Return the options that give these rules, whichever are saved. The sweep's current ones need none."""
    saved = choice.results.saved_rules()
    if changes == (saved or RuleChanges()):
        return ""
    return f"{'--reset ' if saved else ''}{changes.as_options()}".strip()
