"""What has been computed from the results and written down, since it takes seconds that other commands should not."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

from sweeps.selection.criteria import Criteria
from sweeps.store.state import SweepState
from uqtrain import plugins
from uqtrain.errors import InputError

_EDITION = 1  # Raise it when the same results and rules give another choice or other effects.


@dataclass(frozen=True)
class Memo:
    """A file of the folder that only saves time. It holds for one state of the results, under one set of rules."""

    name: str
    results: SweepState
    criteria: Criteria
    more: object = None

    def read(self) -> Any:
        """Return None if it is of other rules or results, or is damaged."""
        with suppress(InputError):
            if (record := self.results.folder.read_memo(self.name)) and record["of"] == self._digest():
                return record["value"]
        return None

    def write(self, value: Any) -> None:
        if not any(map(plugins.is_import_path, [*self.criteria.scores, self.results.spec.task])):  # It may change.
            self.results.folder.write_memo(self.name, {"of": self._digest(), "value": value})

    def _digest(self) -> str:
        results, rules = self.results, [getattr(self.criteria, each.name) for each in fields(Criteria) if each.compare]
        trained = [(each.id, results.seeds(each), each.failed) for each in [*results.configurations, *results.variants]]
        state = _EDITION, results.spec.rules, results.spec.entropy, results.manifest.positive, rules, trained, self.more
        return hashlib.sha256(repr(state).encode()).hexdigest()[:16]
