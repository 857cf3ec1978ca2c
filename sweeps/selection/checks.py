"""What `validate` and `stress` have stored, kept for the model and the rule that each record judged."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

from sweeps.evaluation.results import Setup
from sweeps.store.state import SweepState

Record = dict[str, Any]

STRESS = "stress"
_RIVALS = ("baselines", "runners_up")
_SUBJECT = ("config_id", "threshold", "score", "cut", "triage")
_OF_THE_FIRST_ONLY = ("rule", "triage", "risks", "findings")


@dataclass(frozen=True)
class Check:
    """A stored record, as it bears on one model.

    Attributes:
        record: It has that model's figures first, also if the model was only a baseline or a runner-up.
        stored: The record as it was written.
        is_current: Whether the model was judged under its present rule.
    """

    record: Record
    stored: Record
    is_current: bool

    @property
    def name(self) -> str:
        return self.record.get("name", STRESS)


@dataclass(frozen=True)
class Checks:
    """The records of each site and of the stress test, newest first."""

    sites: list[list[Record]]
    stresses: list[Record]

    @classmethod
    def of(cls, sweep: SweepState) -> Self:
        """Records are of one site if they share its name, or if they are of the same data."""
        sites: list[list[Record]] = []
        stresses = []
        for key, record in sorted(sweep.folder.read_checks().items(), key=lambda each: -each[1].get("number", 0)):
            if key.partition(".")[0] == STRESS:
                stresses.append(record)
            elif same := [site for site in sites if any(_is_same_site(record, other) for other in site)]:
                same[0].append(record)
            else:
                sites.append([record])
        return cls(sorted(sites, key=lambda site: site[0]["name"]), stresses)

    def outside(self, setup: Setup) -> list[Check]:
        """Return one for each site that has judged this configuration."""
        return [check for site in self.sites if (check := _most_fitting(site, setup))]

    def stress(self, setup: Setup) -> Check | None:
        return _most_fitting(self.stresses, setup)

    def of_other_models(self, setup: Setup) -> list[Check]:
        """Return the newest of each site that has never judged this configuration."""
        return [Check(site[0], site[0], False) for site in self.sites if not _most_fitting(site, setup)]


def store(sweep: SweepState, key: str, record: Record) -> None:
    """Write the record under the key. One that it replaces is kept under its number, if it judged something else."""
    stored = sweep.folder.read_checks()
    if (earlier := stored.get(key)) and _judged(earlier) != _judged(record):
        sweep.folder.write_check(f"{key}.{earlier.get('number', 0)}", earlier)
    number = 1 + max((each.get("number", 0) for each in stored.values()), default=0)
    sweep.folder.write_check(key, record | {"number": number})


def _is_of(record: Record, setup: Record) -> bool:
    """Return whether it judged this very model and rule, as `Setup.as_json` gives them."""
    return all(record.get(key) == setup.get(key) for key in _SUBJECT)


def _judged(record: Record) -> list[Any]:
    return [record.get("labelled"), *([entry.get(key) for key in _SUBJECT] for entry in _entries(record))]


def _is_same_site(one: Record, other: Record) -> bool:
    return one["name"] == other["name"] or ("data" in one and one["data"] == other.get("data"))


def _entries(record: Record) -> Iterator[Record]:
    yield record
    for key in _RIVALS:
        yield from record.get(key, ())


def _most_fitting(records: list[Record], setup: Setup) -> Check | None:
    """Labels count most, then the present rule, then having been the record's own subject, and then being new."""
    wanted = setup.as_json()
    found = [(record, own) for record in records for own in _entries(record) if own["config_id"] == wanted["config_id"]]
    if not found:
        return None
    record, own = max(
        found, key=lambda each: (each[0].get("labelled", True), _is_of(each[1], wanted), each[0] is each[1])
    )
    return Check(record if own is record else _with_first(record, own), record, _is_of(own, wanted))


def _with_first(record: Record, own: Record) -> Record:
    """Return the record with a baseline or a runner-up in the first place, and the former first among the rivals."""
    key = next(key for key in _RIVALS if key in record)
    leads = {
        metric: lead | {"mean": -lead["mean"], "low": -lead["high"], "high": -lead["low"]}
        for metric, lead in own.get("difference", {}).items()
    }
    former = record | {"method": record["configuration"], "difference": leads}
    others = [each | {"difference": {}} for each in record[key] if each is not own]
    shared = {name: value for name, value in record.items() if name not in _OF_THE_FIRST_ONLY}
    return shared | own | {key: [former, *others]}
