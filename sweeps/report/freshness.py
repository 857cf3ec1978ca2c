"""What a written report is of, so that it is written again once that has changed."""

import hashlib
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from sweeps.evaluation.results import Results
from sweeps.selection.choice import Choice, choose
from sweeps.selection.criteria import Criteria
from uqtrain.files import write_atomically

_PAGE, _RECORD = "index.html", "written.json"


class _Written(BaseModel):
    """`by_current_rules` is false for a page that was asked for with rules or a model of its own."""

    state: str | None = None
    by_current_rules: bool = False


def write(sweep: Results, choice: Choice, **options: Any) -> Path:
    """`write_report`, with a record of what it showed."""
    from sweeps.report.page import write_report

    own, current, record = choice.criteria, Criteria.current(sweep), sweep.folder.report / _RECORD
    is_current = (own, own.changes) == (current, current.changes) and not choice.is_named
    written = _Written(state=state_digest(sweep), by_current_rules=is_current)
    record.unlink(missing_ok=True)  # In case this is cut off.
    page = write_report(sweep, choice, **options)
    write_atomically(record, written.model_dump_json().encode())
    return page


def refresh(sweep: Results) -> None:
    """If there is a page, and the sweep has changed since, write it again by the current rules."""
    if has_page(sweep) and sweep.trained() and _read(sweep).state != state_digest(sweep):
        write(sweep, choose(sweep), redraw=False)


def has_page(sweep: Results) -> bool:
    return (sweep.folder.report / _PAGE).is_file()


def current_page(sweep: Results) -> Path | None:
    """The page, if it shows the sweep as it is now, by its current rules."""
    is_current = has_page(sweep) and _read(sweep) == _Written(state=state_digest(sweep), by_current_rules=True)
    return sweep.folder.report / _PAGE if is_current else None


def state_digest(sweep: Results) -> str:
    """Changes whenever a page by the current rules would."""
    progress = [(each.id, sweep.seeds(each), sweep.state(each)) for each in [*sweep.configurations, *sweep.variants]]
    state = sweep.manifest, sweep.saved_rules(), progress, sweep.folder.read_checks(), sweep.folder.read_predictors()
    return hashlib.sha256(json.dumps(state, default=BaseModel.model_dump_json).encode()).hexdigest()[:8]


def _read(sweep: Results) -> _Written:
    try:
        return _Written.model_validate_json((sweep.folder.report / _RECORD).read_bytes())
    except (FileNotFoundError, ValidationError):
        return _Written()
