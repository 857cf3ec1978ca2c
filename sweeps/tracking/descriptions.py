"""Descriptions of runs and experiments, which we share with whoever edits them in MLflow's pages."""

import hashlib
import re

from sweeps.report.brief import Brief
from sweeps.report.formats import markdown_text

DESCRIPTION_TAG = "mlflow.note.content"
_MAX_LENGTH = 5000  # Some servers hold no more.

# It follows our text, unseen, with that text's length and digest. So we can tell our words from a user's.
_SEAL = re.compile(r"\n\n<!-- uqsweep (\d+) (\w{8}) -->")
_SEAL_LENGTH = 40
_TABLE_ROW = re.compile(r"^\| (?!:?---).*", re.MULTILINE)


def above_the_runs(brief: Brief) -> str:
    """Return the verdict as Markdown without its table and commands, so that the list of runs keeps its room."""
    lines = [*brief.lines, *([("Warnings", " ".join(each.text for each in brief.warnings))] if brief.warnings else [])]
    items = [f"- **{markdown_text(label)}:** {markdown_text(text)}" for label, text in lines]
    return "\n".join([f"**{markdown_text(brief.headline)}**", "", *items])


def for_mlflow(markdown: str, room: int = _MAX_LENGTH, *, ending: str = "…") -> str:
    """Return it with HTML's escapes, since MLflow knows only some of Markdown's. A long text is cut at a line."""

    def respelt(found: re.Match[str]) -> str:
        return f"&#{ord(found['escaped'])};" if found["escaped"] else found[0]

    code = r"^```[\s\S]*?^```|^    .*|`[^`\n]*`"  # A backslash is itself there.
    text = re.sub(rf"\\(?P<escaped>.)|{code}", respelt, markdown.strip(), flags=re.MULTILINE)
    text = _TABLE_ROW.sub(lambda row: row[0].replace(" |", "&emsp;|"), text)  # Its cells would touch.
    if len(text) <= room:
        return text
    kept = text[: max(0, room - len(ending) - 2)].rpartition("\n")[0]
    return kept and f"{kept}\n\n{ending}"


def described(stored: str | None, markdown: str) -> str | None:
    """Return the description with `markdown` in place of what we last wrote. A user's words always stay.

    They may stand before or after ours. If they have replaced or changed ours, the description is theirs.
    """
    before, after = "", ""
    if stored and stored.strip():
        if (place := _place_of_ours(stored)) is None:
            return stored
        before, after = stored[: place.start], stored[place.stop :]
    is_shared = bool((before + after).strip())
    text = for_mlflow(markdown, _MAX_LENGTH - _SEAL_LENGTH - len(before + after))
    if not text and not is_shared:
        return None
    return f"{before}{text}\n\n<!-- uqsweep {len(text)} {_digest(text)} -->{after}"


def _place_of_ours(stored: str) -> slice | None:
    for seal in _SEAL.finditer(stored):
        start = seal.start() - int(seal[1])
        if start >= 0 and _digest(stored[start : seal.start()]) == seal[2]:
            return slice(start, seal.end())
    return None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
