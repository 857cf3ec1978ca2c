"""The JSON Schema of sweep files. It describes what may be written, before short forms are expanded."""

from typing import Any

from pydantic import TypeAdapter

from sweeps.definition.dimensions import SETTINGS, value_type
from sweeps.definition.spec import Range, SweepSpec
from uqtrain.learner import AutoOrFloat
from uqtrain.learners import LEARNERS
from uqtrain.metrics import METRICS
from uqtrain.settings import UA_TERMS
from uqtrain.uncertainty.scores import SCORE_NAMES

Schema = dict[str, Any]

_RANGE: Schema = {"$ref": "#/$defs/Range"}
_TEXT: Schema = {"type": ["string", "number", "boolean"]}
_IMPORT_PATH: Schema = {"type": "string", "pattern": r"^[\w.]+:[\w.]+$"}


def json_schema() -> Schema:
    schema = SweepSpec.model_json_schema()
    branch = {name: _dimension(name) for name in SETTINGS} | {"label": _TEXT}
    schema["$defs"] |= {
        "Range": Range.model_json_schema(),
        "Branch": {"type": "object", "properties": branch, "additionalProperties": False},
    }
    top, data, split, search, resources = (
        part["properties"] for part in (schema, *(schema["$defs"][n] for n in ("Data", "Split", "Search", "Resources")))
    )
    a_branch = {"$ref": "#/$defs/Branch"}
    written: list[tuple[Schema, str, Schema]] = [
        (top, "name", _TEXT),
        (top, "space", _one_or_many(a_branch)),
        (top, "thresholds", _one_or_many({"type": "number", "minimum": 0}, _RANGE, {"const": "auto"})),
        (
            top,
            "baselines",
            _one_or_many({"anyOf": [{"enum": list(LEARNERS)}, _IMPORT_PATH, a_branch]}),
        ),
        (top, "scores", _one_or_many({"anyOf": [{"enum": list(SCORE_NAMES)}, _IMPORT_PATH]})),
        *((data, key, _TEXT) for key in ("group", "positive", "sheet", "path", "folder", "id")),
        (top, "guard", {"anyOf": [{"type": "boolean"}, {"$ref": "#/$defs/GuardKeys"}]}),
        *((data, key, _one_or_many(_TEXT)) for key in ("target", "drop", "categorical", "classes")),
        (
            data,
            "missing",
            _one_or_many({"anyOf": [_TEXT, {"type": "object", "additionalProperties": _one_or_many(_TEXT)}]}),
        ),
        (data, "recode", {"type": "object", "additionalProperties": {"anyOf": [_TEXT, {"type": "null"}]}}),
        (split, "test_where", {"type": "object", "additionalProperties": _one_or_many(_TEXT)}),
        (search, "objective", _one_or_many({"enum": [name for name in METRICS if METRICS[name].ideal is None]})),
        (search, "require", _one_or_many({"type": "string"})),
        (search, "time_budget", {"type": ["string", "number", "null"]}),
        (resources, "memory", {"type": ["string", "integer", "null"]}),
        (resources, "wait", {"type": ["string", "number"]}),
    ]
    for section, key, form in written:
        section[key] = form | {k: v for k, v in section[key].items() if k in {"description", "default"}}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "uqsweep sweep file",
    }


def _dimension(name: str) -> Schema:
    setting = SETTINGS[name]
    known = {"method": list(LEARNERS), "ua_term": list(UA_TERMS)}.get(name)
    value = {"anyOf": [{"enum": known}, _IMPORT_PATH]} if known else TypeAdapter(value_type(setting)).json_schema()
    ranges = [_RANGE] if setting.type in {int, float, AutoOrFloat} or name in {"batch_size", "unfreeze"} else []
    return _one_or_many(value, *ranges) | {
        "description": setting.metadata["description"],
        "default": setting.default,
    }


def _one_or_many(item: Schema, *others: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item}, *others]}
