"""The keys of a sweep file. The settings under `space` are checked in `space.py`."""

import math
import re
import shlex
import unicodedata
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    model_validator,
)

from sweeps.definition.requirement import Requirement, objective_name, parse_aim, require_two_outcomes
from uqtrain import plugins
from uqtrain.data import READING
from uqtrain.data.builtin import BUILTIN, DEFAULT_NOISE
from uqtrain.data.preprocessing import Oversampling
from uqtrain.problem import Engine
from uqtrain.tasks import TASKS, get_task
from uqtrain.uncertainty.guard import FALSE_ALARMS
from uqtrain.uncertainty.scores import EntropyUnit, get_score
from uqtrain.uncertainty.triage import RULE_IN, RULE_OUT, Aim

MAX_SEEDS, MAX_CONFIGURATIONS, MAX_THRESHOLDS = 10_000, 10_000, 1001
MIN_MEMORY, LONGEST_WAIT = 64 << 20, 1800.0  # Bytes, and seconds.
WEIGHTS_DISK = 5 * 10**9
_SWITCHES = {"sets_by_class": ("--sets-overall", "--sets-by-class"), "guarantee": ("--no-guarantee", "--guarantee")}

SOURCE_KEYS = {
    "table": {"target", "drop", "group", "header", "sep", "decimal"} | {"categorical", "missing", "encoding", "sheet"},
    "images": {"target", "group", "sep", "encoding", "sheet"} | {"backbone", "weights", "augment", "skip_unreadable"},
    "features": set(),
    "builtin": {"noise"},
    "input": {"encoder"},
}
for _source in ("table", "images"):
    SOURCE_KEYS[_source] |= {"recode", "classes", "label_sep", "label_end", "one_hot"}
SOURCE_KEYS["table"] |= {"id"}
SOURCE_KEYS["images"] |= {"path", "folder", "header", "columns"}
COLUMN_KEYS = {"drop", "categorical", "missing", "decimal"}  # A table's keys, which also read data.columns.


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [] if value is None else [value]


def _as_text(value: Any) -> Any:
    """YAML reads a class or column such as 1, true or 2024-01-31 as something other than text."""
    return value if value is None or isinstance(value, str | list | dict) else str(value)


def _columns(value: Any) -> Any:
    names = [_as_text(name) for name in _listed(value)]
    if value is not None and not (names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"it must be a column's name or a list of them, not {value!r}.")
    return names if isinstance(value, list | tuple) else _as_text(value)


def _seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    part = r"\s*(\d+\.?\d*)\s*([smhd]?)(?:ec|in)?"
    if not re.fullmatch(f"(?:{part})+", value.strip()[:40]):
        raise ValueError(f"{value!r} is not a duration. Write one like 90s, 45m or 1h30m.")
    units = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
    return sum(float(number) * units[unit] for number, unit in re.findall(part, value))


def _folder_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name)
    if len(name) > 100:
        raise ValueError(f"it has {len(name)} characters, and a name may have 100.")
    if name.startswith("mlflow."):
        raise ValueError(f"{name!r} begins with 'mlflow.', which is kept for MLflow's own files beside the sweeps.")
    if not re.fullmatch(r"\w[\w .+-]*", name) or name.endswith((" ", ".")):
        raise ValueError(
            f"{name!r} cannot name a folder. Use letters, digits, spaces and . _ + - only. Begin with a letter or "
            "a digit, and do not end with a space or a period."
        )
    return name


def _score_name(name: str) -> str:
    """A user's function is only imported when it is used, so that a folder opens without it."""
    return name if plugins.is_import_path(name) else get_score(name).name


def _task_name(name: str) -> str:
    """A user's task is only imported when it is used, as a score is."""
    if not plugins.is_import_path(name):
        get_task(name)
    return name


def _operating_point(text: str) -> str:
    return str(Requirement.parse_operating_point(text))


def _limit(text: str, rates: tuple[str, str]) -> str:
    return text if text == "none" else str(parse_aim(text, rates))


def _distinct(names: list[str]) -> list[str]:
    return list(dict.fromkeys(names))


def _baselines(written: Any) -> list[Any]:
    """Each is known by its method, so there is one of each."""
    by_method: dict[str, Any] = {}
    for entry in _listed(written):
        entry = entry if isinstance(entry, dict) else _as_text(entry)
        if not isinstance(method := entry.get("method") if isinstance(entry, dict) else entry, str):
            raise ValueError("each must be a method's name, or a map with one `method` and its settings.")
        if by_method.setdefault(method, entry) != entry:
            raise ValueError(f"{method} is there twice. To compare its settings, put it under `space`.")
    return list(by_method.values())


Text = Annotated[str, BeforeValidator(_as_text)]
Texts = Annotated[list[Text], BeforeValidator(_listed)]
Objectives = Annotated[
    list[Annotated[str, AfterValidator(objective_name)]], BeforeValidator(_listed), Field(min_length=1)
]
Requirements = Annotated[
    list[Annotated[str, AfterValidator(lambda text: str(Requirement.parse(text)))]], BeforeValidator(_listed)
]
RuleOut = Annotated[str, AfterValidator(lambda text: _limit(text, RULE_OUT))]
RuleIn = Annotated[str, AfterValidator(lambda text: _limit(text, RULE_IN))]
Scores = Annotated[
    list[Annotated[str, AfterValidator(_score_name)]],
    BeforeValidator(_listed),
    Field(min_length=1),
    AfterValidator(_distinct),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Range(Section):
    """Numbers from `low` to `high`, both included."""

    low: float
    high: float
    log: bool = False
    step: float | None = Field(None, gt=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low ({self.low:g}) is above high ({self.high:g}).")
        if self.log and (self.low <= 0 or self.step is not None):
            raise ValueError("A range with log needs a low above 0, and cannot have a step.")
        return self

    def count(self, step: float) -> int:
        return math.floor(min((self.high - self.low) / step, 1e15) + 1e-9) + 1

    def points(self, step: float) -> list[float]:
        return [float(f"{self.low + index * step:.12g}") for index in range(self.count(step))]


DEFAULT_THRESHOLDS = Range(low=0.05, high=0.95).points(0.05)


def _thresholds(value: Any, check_list: Callable[[Any], list[float]]) -> list[float] | str:
    if value == "auto":
        return value
    if isinstance(value, str) and not re.fullmatch(r"[\d.eE+-]+", value):
        raise ValueError(f"it must be auto, a number, a list or a range, not {value!r}.")
    return sorted(set(check_list(_threshold_range(value) if isinstance(value, dict) else _listed(value))))


def _threshold_range(value: dict[str, Any]) -> list[float]:
    span = Range.model_validate(value)
    if span.log or span.count(span.step or 0.05) > MAX_THRESHOLDS:
        raise ValueError(f"Thresholds are evenly spaced, and at most {MAX_THRESHOLDS}.")
    return span.points(span.step or 0.05)


_ThresholdList = Annotated[list[Annotated[float, Field(ge=0)]], Field(min_length=1, max_length=MAX_THRESHOLDS)]
Thresholds = Annotated[
    list[float] | Literal["auto"],
    BeforeValidator(lambda value: _thresholds(value, TypeAdapter(_ThresholdList).validate_python)),
]


class Data(Section):
    table: Path | None = Field(None, description="A CSV, Excel, Parquet, Stata, SPSS, SAS or ARFF file.")
    images: Path | None = Field(None, description="Class folders, or a CSV with the columns path and label.")
    features: Path | None = Field(None, description="An .npz with X, y and optionally groups and ids.")
    builtin: Literal[BUILTIN] | None = None  # type: ignore[valid-type]
    noise: float | None = Field(None, ge=0, description="For moons and two_class.")
    target: Annotated[str | list[str] | None, BeforeValidator(_columns)] = Field(
        None, description="The column of classes. Or of findings, or a list with a column for each finding."
    )
    drop: Texts = Field([], description="Columns that are not features.")
    group: Text | None = Field(None, description="The column, such as a patient id, that no split divides.")
    header: bool | None = Field(None, description="If false, the columns are named 1, 2, ...")
    sep: str | None = None
    decimal: Literal[".", ","] | None = None
    categorical: Texts = Field([], description="Columns that are categories although they hold numbers.")
    missing: Annotated[list[Text | dict[Text, Texts]], BeforeValidator(_listed)] = Field(
        [], description="Further values that mean missing, such as -999, or {chol: 0} for one column."
    )
    encoding: str | None = Field(None, description="The table's character encoding, if not UTF-8.")
    sheet: Text | None = Field(None, description="The workbook's sheet, if not the first.")
    backbone: str | None = Field(None, description="xrv:<weights>, timm:<model>, hf:<model>, or an import path.")
    weights: Path | None = Field(None, description="A local file with the backbone's weights.")
    augment: int = Field(0, ge=0, le=100, description="Augmented views of each image, for training only.")
    skip_unreadable: bool = Field(False, description="Go on without images that cannot be read.")
    positive: Text | None = Field(None, description="Of two classes, the one whose sensitivity is meant.")
    pca: int | None = Field(None, ge=1, description="Principal components to keep.")
    oversample: Oversampling = "none"
    recode: dict[Text, Text | None] = Field(
        {}, description="New classes for values of the target. null leaves a row out."
    )
    classes: Texts = Field([], description="The only classes or findings to keep.")
    path: Text | None = Field(None, description="The labels file's column of files.")
    folder: Text | None = Field(None, description="Where the images lie, relative to the labels file.")
    label_sep: str | None = Field(None, min_length=1, description="What stands between findings, such as |.")
    label_end: str | None = Field(None, min_length=1, description="A label ends before this text.")
    id: Text | None = Field(None, description="The table's column that names each case in results.")
    duplicates: Literal["note", "group"] = Field(
        "note", description="group keeps identical rows on one side of every split."
    )
    columns: Texts = Field([], description="Columns of the labels file that are features beside the image's.")
    input: Path | None = Field(None, description="A file or folder of another kind, which data.encoder reads.")
    encoder: str | None = Field(None, description="The import path of the encoder of data.input.")
    one_hot: bool = Field(False, description="The target's columns are classes, of which each row marks one.")
    reading: int = Field(READING, ge=1, le=READING, description="1 reads cells as earlier releases did.")

    @property
    def source(self) -> str | None:
        return next((key for key in SOURCE_KEYS if getattr(self, key) is not None), None)

    def options(self) -> dict[str, Any]:
        """The keys that were given for reading the source."""
        given = self.model_dump(exclude_defaults=True, include=set().union(*SOURCE_KEYS.values()))
        return {key: tuple(value) if isinstance(value, list) else value for key, value in given.items()}

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(sources := [key for key in SOURCE_KEYS if getattr(self, key) is not None]) > 1:
            raise ValueError(f"Give one source, not {' and '.join(sources)}.")
        given = self.options().keys() - (COLUMN_KEYS if self.columns else set())
        for key in given - SOURCE_KEYS.get(self.source or "", given):
            homes = " or ".join(f"data.{source}" for source, keys in SOURCE_KEYS.items() if key in keys)
            raise ValueError(f"data.{key} goes with {homes}, not with data.{self.source}.")
        if self.input is not None and not plugins.is_import_path(self.encoder):
            raise ValueError("data.input needs data.encoder, the import path of the class that reads it.")
        if self.noise is not None and self.builtin not in DEFAULT_NOISE:
            raise ValueError(f"data.noise is only for {' and '.join(DEFAULT_NOISE)}.")
        return self


class Split(Section):
    validation: float = Field(0.15, gt=0, lt=1, description="With folds or by, it has no effect.")
    test: float = Field(0.15, ge=0, lt=1, description="With folds or by, it is 0 unless it is given.")
    calibration: float = Field(
        0.0, ge=0, lt=1, description="Rows held out once, for --guarantee, --max-risk and --sets."
    )
    seed: int = Field(0, ge=0)
    test_per_seed: bool = Field(False, description="Redraw the test rows for each seed.")
    test_where: dict[Text, Texts] = Field({}, description="The test rows by column values, as {site: B}.")
    folds: int | None = Field(None, ge=2, le=100, description="Repeated cross-validation. A seed is one fold.")
    by: Text | None = Field(None, description="A column, such as the hospital, whose values are held out in turn.")

    @property
    def cross_validates(self) -> bool:
        return self.folds is not None or self.by is not None

    @property
    def columns(self) -> list[str]:
        """Those that decide the split, and so are no predictors."""
        return [*self.test_where, *([self.by] if self.by else [])]

    @model_validator(mode="before")
    @classmethod
    def _no_test_set_beside_folds(cls, keys: Any) -> Any:
        return {"test": 0} | keys if isinstance(keys, dict) and (keys.get("folds") or keys.get("by")) else keys

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.test_where and self.test_per_seed:
            raise ValueError("test_where fixes the test rows, so test_per_seed must be false.")
        if self.folds and self.by:
            raise ValueError("by takes the place of folds, so give only one of them.")
        if self.cross_validates and self.test_per_seed:
            raise ValueError("With folds or by every row is held out in turn, so test_per_seed must be false.")
        if not (self.test or self.test_where or self.cross_validates):
            raise ValueError("test must be greater than 0, unless folds or by is set.")
        validation = 0 if self.cross_validates else self.validation
        if validation + self.calibration + (0 if self.test_where else self.test) > 0.999:
            raise ValueError("validation, test and calibration leave no rows for training.")
        return self


def _aims(rule_out: str | None, rule_in: str | None) -> tuple[Aim, ...]:
    sides = [(rule_out, RULE_OUT), (rule_in, RULE_IN)]
    return tuple(parse_aim(text, rates) for text, rates in sides if text and text != "none")


class Search(Section):
    # The keys that bear on the choice, and so on imported predictions too.
    RULES: ClassVar = (
        "objective",
        "require",
        "operating_point",
        "accuracy_margin",
        "tie_margin",
        "rule_out",
        "rule_in",
        "recalibrate",
    )

    sampler: Literal["tpe", "random", "grid"] = "tpe"
    trials: int = Field(30, ge=1, le=MAX_CONFIGURATIONS, description="Configurations; grid takes them all.")
    objective: Objectives = Field(["uacc"], description="A metric, or several for a Pareto search.")
    require: Requirements = ["usen>=0.5"]
    accuracy_margin: float = Field(0.02, ge=0, le=1, description="How far below the best accuracy may win.")
    tie_margin: float = Field(0.005, ge=0, description="How far below the winner counts as tied.")
    race: bool = Field(True, description="Stop configurations that are clearly behind. Never for grid.")
    wave: int = Field(8, ge=1, description="Configurations proposed, and raced, together.")
    seed: int = Field(0, ge=0, description="The sampler's seed.")
    time_budget: Annotated[Annotated[float, Field(gt=0)] | None, BeforeValidator(_seconds)] = Field(
        None, description="For each run, such as 45m or 2h."
    )
    blend: bool = Field(False, description="Add a weighted mean of the finalists to the field. It trains nothing.")
    operating_point: Annotated[str, AfterValidator(_operating_point)] | None = Field(
        None, description="Such as sensitivity>=0.95. It sets the cut."
    )
    rule_out: RuleOut | None = Field(None, description="Such as sensitivity>=0.95 or npv>=0.99. It sets a low limit.")
    rule_in: RuleIn | None = Field(None, description="Such as specificity>=0.9 or ppv>=0.8. It sets a high limit.")
    recalibrate: bool = Field(False, description="Give the risks a slope and an intercept, where that helps.")
    effects: bool = Field(False, description="Vary one setting at a time around the best network, to show its effect.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.operating_point and _aims(self.rule_out, self.rule_in):
            raise ValueError("rule_out and rule_in take the place of operating_point, so give only them or it.")
        return self

    def check_for(self, classes: Sequence[str], n_outcomes: int) -> None:
        """Raise `InputError` if a rule does not suit these classes."""
        for text in self.require:
            Requirement.parse(text).label(classes)
        if self.operating_point:
            Requirement.parse(self.operating_point).check_as_operating_point(classes, n_outcomes)
        if _aims(self.rule_out, self.rule_in):
            require_two_outcomes(classes, n_outcomes)

    @property
    def races(self) -> bool:
        return self.race and self.sampler != "grid"


class RuleChanges(Section):
    """The options with which a question departs from the sweep file's rules. None leaves a rule as it is."""

    by: Objectives | None = None
    require: Requirements | None = None
    refer: float | None = Field(None, gt=0, lt=1)
    operating_point: (
        Annotated[str, AfterValidator(lambda text: text if text == "none" else _operating_point(text))] | None
    ) = None
    score: Scores | None = None
    thresholds: Thresholds | None = None
    sets: float | None = Field(None, gt=0, lt=1)
    sets_by_class: bool | None = None
    rule_out: RuleOut | None = None
    rule_in: RuleIn | None = None
    guarantee: bool | None = None
    confidence: float | None = Field(None, gt=0, lt=1)

    @property
    def aims(self) -> tuple[Aim, ...]:
        """Those of a triage, or none."""
        return _aims(self.rule_out, self.rule_in)

    @property
    def on_thresholds(self) -> list[str]:
        """The names of the options given that are about a threshold, for which a triage has no place."""
        names = ("refer", "operating_point", "score", "thresholds")
        return [name for name in names if getattr(self, name) not in (None, "none")]

    def over(self, earlier: Self) -> Self:
        """A triage and a threshold are two ways to refer, so asking for one sets the other aside."""
        replaced: tuple[str, ...] = ()
        if self.aims:
            replaced = ("refer", "operating_point")
        elif self.on_thresholds:
            replaced = ("rule_out", "rule_in", "guarantee")
        return earlier.model_copy(update=dict.fromkeys(replaced) | self.model_dump(exclude_none=True))

    def as_options(self) -> str:
        """Return them as the command line takes them.

        >>> print(RuleChanges(refer=0.2, require=["npv>=0.9"], sets_by_class=False).as_options())
        --require 'npv>=0.9' --refer 0.2 --sets-overall
        """
        words = []
        for name, value in self.model_dump(exclude_none=True).items():
            if isinstance(value, bool):
                words.append(_SWITCHES[name][value])
                continue
            for each in value if isinstance(value, list) else [value]:
                words += [f"--{name.replace('_', '-')}", str(each)]
        return shlex.join(words)


def _gpu_share(value: Any) -> Any:
    if value != "auto" and not (isinstance(value, int | float) and 0 <= value <= 1):
        raise ValueError(f"it must be auto or from 0 to 1, not {value!r}. A trial uses one GPU at most.")
    return value


def _enough_memory(size: ByteSize) -> int:
    if size < MIN_MEMORY:
        raise ValueError(f"{size.human_readable()} is too little for a trial. Write it with a unit, such as 4GiB.")
    return int(size)


class Resources(Section):
    cpus: float = Field(1, gt=0, description="For each trial.")
    gpus: Annotated[Literal["auto"] | float, BeforeValidator(_gpu_share)] = Field(
        "auto", description="For each trial: a fraction, or auto to give cards to the work that gains by one."
    )
    memory: Annotated[ByteSize, AfterValidator(_enough_memory)] | None = Field(
        None, description="Host memory for each trial, such as 4GiB."
    )
    wait: Annotated[float, Field(gt=0), BeforeValidator(_seconds)] = Field(
        LONGEST_WAIT,
        description="How long to wait while the cluster has no node for a trial, such as 2h.",
    )
    engine: Engine = Field("auto", description="With auto, the fused kernel trains what it can. Or else torch.")
    weights_disk: ByteSize = Field(ByteSize(WEIGHTS_DISK), description="The most disk for the weights that are kept.")


class GuardKeys(Section):
    false_alarms: float = Field(FALSE_ALARMS, gt=0, lt=1, description="The share of ordinary cases that it flags.")


def _guard(value: Any) -> Any:
    """It is stored as false too, since null would be taken for an empty section."""
    return value if value is False else GuardKeys.model_validate({} if value is True else value)


class Tracking(Section):
    uri: str | None = Field(None, description="An MLflow server. By default, a store in the runs folder.")


class SweepSpec(Section):
    name: Annotated[Text, AfterValidator(_folder_name)]
    data: Data
    space: Annotated[list[dict[Text, Any]], BeforeValidator(_listed)] = Field(min_length=1)
    split: Split = Split()
    task: Annotated[str, AfterValidator(_task_name)] = Field("multiclass", examples=list(TASKS))
    seeds: int = Field(100, ge=1, le=MAX_SEEDS, description="Runs seeds 0 to seeds - 1.")
    thresholds: Thresholds = DEFAULT_THRESHOLDS
    entropy: EntropyUnit = "normalised"
    search: Search = Search()
    resources: Resources = Resources()
    tracking: Tracking = Tracking()
    baselines: Annotated[list[str | dict[str, Any]], BeforeValidator(_baselines)] = Field(
        [], description="Methods that get all seeds, each by its name or as a map with settings."
    )
    scores: Scores = Field(["entropy"], description="What may measure uncertainty. The choice is among them too.")
    guard: Annotated[GuardKeys | Literal[False], BeforeValidator(_guard)] = Field(
        GuardKeys(), description="Flags unfamiliar input in exported models. false turns it off."
    )

    @property
    def baseline_methods(self) -> list[str]:
        return [each if isinstance(each, str) else each["method"] for each in self.baselines]

    @property
    def rules(self) -> RuleChanges:
        search = self.search
        return RuleChanges(
            by=search.objective,
            require=search.require,
            operating_point=search.operating_point,
            score=self.scores,
            thresholds=self.thresholds,
            rule_out=search.rule_out,
            rule_in=search.rule_in,
        )

    @model_validator(mode="before")
    @classmethod
    def _without_empty_sections(cls, keys: Any) -> Any:
        """A section whose lines are all commented out reads as null."""
        return {key: v for key, v in keys.items() if v is not None or key not in cls.model_fields}

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_bounded = self.entropy == "normalised" and not any(map(plugins.is_import_path, self.scores))
        if is_bounded and self.thresholds != "auto" and self.thresholds[-1] > 1:
            raise ValueError(f"thresholds: {self.thresholds[-1]:g} is above 1, the greatest normalised entropy.")
        return self
