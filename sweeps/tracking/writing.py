"""Bringing one run in line with its contents. Only the parts that have changed are computed and written."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from sweeps.tracking.checks import CHECK_TAGS, OUTSIDE_FILE, STRESS_FILE
from sweeps.tracking.contents import TEST_KEYS, VALIDATION_KEYS, RunContents, digest
from sweeps.tracking.descriptions import DESCRIPTION_TAG, described
from sweeps.tracking.matrix import MATRIX_FILE, write_matrix
from sweeps.tracking.runs import Change, Runs, Series, StoredRun
from uqtrain.files import file_digest

_STAMP = "uqsweep.synced"  # Removed first and set last, so that a run that was cut off in the middle is done again.
_STATUS = {
    "finished": "FINISHED",
    "raced_out": "FINISHED",
    "failed": "FAILED",
    "waiting": "KILLED",
    "retired": "KILLED",
}


class Report(NamedTuple):
    """`page` shows the sweep in this `state`. Without one, a page that was attached in the same state still holds."""

    state: str
    page: Path | None

    def digest(self, attached: str) -> str:
        if self.page:
            return self.state + file_digest(self.page)[:8]
        return attached if attached.startswith(self.state) else ""


class _Stamp(NamedTuple):
    """A digest of each part of a run. That of a file is empty if the run does not have it."""

    validation: str = "?"
    test: str = "?"
    charts: str = "?"
    summary: str = "?"
    report: str = "?"
    matrix: str = "?"
    checks: str = "?"

    @classmethod
    def found(cls, run: StoredRun) -> "_Stamp":
        """An earlier release's lacks the last parts."""
        return cls(*run.tags.get(_STAMP, "?").split("-")[: len(cls._fields)])

    def wanted(self, contents: RunContents, report: str) -> "_Stamp":
        """Return the stamp that should replace this one. Charts that are still true stay."""
        validation, is_in_full = contents.validation_digest, contents.is_in_full
        checks = [(each.record, each.is_current) for each in contents.own_checks.all]
        return _Stamp(
            digest(validation, is_in_full),
            contents.test_digest,
            charts=validation if contents.has_charts or self.charts == validation else "",
            summary=digest(validation, contents.shows_test) if is_in_full else "",
            report=report,
            matrix=validation if contents.has_figures else "",
            checks=digest(checks) if checks else "",
        )


def write_run(runs: Runs, run: StoredRun, contents: RunContents, report: Report | None, *, final: bool) -> None:
    """Unless `final`, the sweep is still running."""
    found = _Stamp.found(run)
    if found.validation == digest(contents.validation_digest, True):  # One that was overtaken keeps what is true.
        contents = replace(contents, leads=True)
    wanted = found.wanted(contents, report.digest(found.report) if report else "")
    tags = dict.fromkeys(filter(CHECK_TAGS.match, run.tags)) | contents.tags()
    tags = {key: value for key, value in tags.items() if run.tags.get(key) != value}
    if found != wanted:
        if _STAMP in run.tags:
            runs.apply(run, Change(tags={_STAMP: None}))
        _write_files(runs, run, contents, report.page if report else None, found, wanted)
        tags[_STAMP] = "-".join(wanted)

    series: Series = {}
    erased: set[str] = set()
    if found.validation != wanted.validation:
        series |= contents.validation_series()
        erased |= set(filter(VALIDATION_KEYS.match, run.metrics))
    if found.test != wanted.test:
        series |= contents.test_series()
        erased |= set(filter(TEST_KEYS.match, run.metrics))
    if (rank := contents.eligibility.rank) != run.metrics.get("rank"):
        series |= {"rank": {0: float(rank)}} if rank else {}
        erased |= run.metrics.keys() & {"rank"}

    state = contents.sweep.state(contents.config)
    status = "RUNNING" if state == "waiting" and not final else _STATUS[state]
    # So that the duration which the UI shows is the training's.
    ending = status, run.start_time + int(1000 * contents.training_seconds)
    tags |= _description(runs, run, contents.description())
    params = {key: value for key, value in contents.params().items() if key not in run.params}  # None can be changed.
    change = Change(params, tags, erased, series, ending if ending != run.ending else None)
    if params or tags or erased or series or change.ending:
        runs.apply(run, change)


def _description(runs: Runs, run: StoredRun, markdown: str) -> dict[str, str | None]:
    """Return the tag if it must change. It is then read again, since a user may have edited it during the sync."""
    stored = run.tags.get(DESCRIPTION_TAG)
    if described(stored, markdown) != stored:
        stored = runs.tags_now(run).get(DESCRIPTION_TAG)
    description = described(stored, markdown)
    return {} if description == stored else {DESCRIPTION_TAG: description}


def _write_files(
    runs: Runs, run: StoredRun, contents: RunContents, page: Path | None, found: _Stamp, wanted: _Stamp
) -> None:
    from sweeps.tracking import files  # It imports matplotlib.

    names = {"charts": files.CHART_FILES, "summary": {files.SUMMARY_FILE}, "report": {"report"}}
    names |= {"matrix": {MATRIX_FILE}, "checks": {OUTSIDE_FILE, STRESS_FILE}}
    changed = {part for part in names if getattr(found, part) != getattr(wanted, part)}
    new = {part for part in changed if getattr(wanted, part)}
    if changed - new:
        runs.remove_files(run, {name for part in changed - new for name in names[part]})
    if new:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            if "matrix" in new:
                write_matrix(contents.setup, folder)
            if "checks" in new:
                contents.own_checks.write_tables(folder)
            if "charts" in new:
                files.write_charts(contents.setup, folder)
            if "summary" in new:
                files.write_summary(contents.setup, folder, with_test=contents.shows_test)
            if "report" in new and page:
                (folder / "report").mkdir()
                shutil.copy(page, folder / "report")
            runs.add_files(run, folder)
