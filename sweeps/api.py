"""The Python interface. The command line is a thin layer over it."""

import html
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import pandas as pd
from numpy.typing import ArrayLike
from pydantic import ValidationError

from sweeps.definition.messages import explain
from sweeps.definition.requirement import metric_name
from sweeps.definition.spec import RuleChanges
from sweeps.display import Display
from sweeps.errors import UnfinishedError
from sweeps.evaluation.estimates import differences
from sweeps.evaluation.results import Results
from sweeps.evaluation.tables import predictions_table, results_tables
from sweeps.report import case_tables, choice_tables, freshness
from sweeps.report.brief import Brief
from sweeps.selection.candidates import Candidate, assess
from sweeps.selection.choice import Choice, choose
from sweeps.selection.criteria import Criteria
from sweeps.selection.guarantees import certify, with_guarantee
from sweeps.selection.verdict import Verdict
from uqtrain import plugins
from uqtrain.errors import InputError, option, suggest

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from uqtrain.model import Model

Names = str | Sequence[str] | None

COMPARED = ("uacc", "usen", "accuracy", "uauroc", "ece")
_COMPARED_IN_TRIAGE = ("coverage", "sensitivity", "specificity", "auroc", "brier")


def run(
    sweep: str | Path | Mapping[str, Any],
    features: ArrayLike | pd.DataFrame | None = None,
    labels: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    runs: str | Path = "runs",
    address: str | None = None,
    quiet: bool = False,
) -> "StoredSweep":
    """Train and compare the models that a sweep describes, and store their predictions.

    The same call resumes or extends an earlier sweep of that name. If Ray is already started, it is used and left
    running.

    Args:
        sweep: A sweep file, a preset's name, or a dict of a sweep file's keys.
        features: An array or DataFrame `[rows, features]`, which takes the place of the sweep's source of data. It may
            also be a torchxrayvision dataset, given alone, for a multilabel sweep over its images.
        labels: A class for each row. With `task: multilabel`, they are `[rows, findings]` of 1, 0 and NaN for unknown.
        groups: Each row's patient. The rows of one patient stay on one side of every split.
        runs: The folder that holds the sweep's folder and the MLflow store.
        address: The Ray cluster to work on, as `HOST:PORT` or `auto`. By default, this machine does the work.
        quiet: Whether to hide the progress.

    Returns:
        The finished sweep.

    Raises:
        InputError: The sweep or its data cannot be used.
        UnfinishedError: Work was left undone. The same call carries on.

    Examples:
        >>> keys = {"name": "wine", "seeds": 10, "space": {"method": ["plain", "mc_dropout"]}}  # doctest: +SKIP
        >>> sweep = sweeps.run(keys, features, labels)  # doctest: +SKIP
    """
    from sweeps.definition.given_data import sweep_with_data
    from sweeps.runner import require_finished, run_sweep
    from sweeps.store.readings import with_stored_reading

    definition, dataset = sweep_with_data(sweep, features, labels, groups, Path(runs), with_stored_reading)
    with Display(quiet=quiet) as display:
        results = run_sweep(definition, Path(runs), display, address=address, dataset=dataset)
    require_finished(results)
    return StoredSweep(results)


def import_predictions(
    predictions: str | Path | pd.DataFrame | Mapping[str, ArrayLike],
    labels: ArrayLike | None = None,
    splits: ArrayLike | None = None,
    *,
    name: str,
    runs: str | Path = "runs",
    ids: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    folds: ArrayLike | None = None,
    classes: Sequence[str] | None = None,
    positive: str | int | None = None,
    group: str | None = None,
    baselines: Names = None,
    training_rows: int | None = None,
    one_vs_all: bool = False,
    comparison: bool = False,
    uneven_seeds: bool = False,
    columns: Mapping[str, str] | None = None,
    keys: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> "StoredSweep":
    """Store the predictions of models that were trained elsewhere as a sweep, so that you can choose among them.

    Args:
        predictions: A file or a DataFrame with the columns `model`, `seed`, `split`, `id`, `label` and `p_<class>`. It
            may also be a dict of each model's probabilities by its name, as arrays `[seeds, rows, classes]` or `[rows,
            classes]`. Out-of-fold predictions have a `fold` and need no `split`, and tidymodels' layout is read too.
        labels: With arrays, each row's class or its position in `classes`. For findings, they are `[rows, findings]` of
            1, 0 and NaN for unknown.
        splits: With arrays, `[rows]` or `[seeds, rows]` of `train`, `validation`, `test` and `calibration`.
            Without them the rows are out of fold, as `cross_val_predict` gives them, and each seed is a repeat.
        name: The name of the new sweep, and so of its folder.
        runs: The folder that holds the sweep's folder and the MLflow store.
        ids: With arrays, a name for each row.
        groups: With arrays, each row's patient.
        folds: With arrays, `[rows]` or `[seeds, rows]` of the fold or site that held each row out, and None for a
            final test row.
        classes: With arrays, what their last axis stands for. By default, it is the labels in sorted order.
        positive: Of two classes, the one whose sensitivity is meant. By default, it is guessed.
        group: With a table, its column of patients, or `"none"`. By default, it is one named group or patient.
        baselines: The models to show beside the winner.
        training_rows: How many rows trained a model, if the predictions do not list them.
        one_vs_all: Whether each class has a sigmoid of its own, so that a row need not sum to 1.
        comparison: Whether the models were fixed beforehand, so that all of them get test figures.
        uneven_seeds: Whether to accept models that lack some seeds. They are listed, and cannot win.
        columns: The table's name for each column that it calls otherwise, such as `{"label": "y_true"}`.
        keys: The rules of the choice as a sweep file gives them, such as `{"search": {"objective": "augrc"}}`.
        quiet: Whether to hide the progress.

    Returns:
        The new sweep. It holds no models, so it cannot `export`, `validate` or `stress`.

    Raises:
        InputError: The predictions cannot be used, or the name is taken.

    Examples:
        >>> sweep = sweeps.import_predictions("predictions.csv", name="mine", positive="ill")  # doctest: +SKIP
    """
    from sweeps.imported.arrays import table_of_arrays
    from sweeps.imported.reading import ImportOptions
    from sweeps.imported.storing import describe_import, import_table

    source: Path | pd.DataFrame
    if isinstance(predictions, Mapping):
        source = table_of_arrays(predictions, labels, splits, ids=ids, groups=groups, folds=folds, classes=classes)
    elif not isinstance(predictions, str | Path | pd.DataFrame):
        raise InputError("Give a file, a DataFrame, or arrays by their models' names, as {'resnet': probabilities}.")
    elif any(each is not None for each in (labels, splits, ids, groups, folds, classes)):
        raise InputError("labels, splits, ids, groups, folds and classes go with arrays. A table has columns for them.")
    else:
        source = predictions if isinstance(predictions, pd.DataFrame) else Path(predictions)
    options = ImportOptions(
        name=name,
        positive=None if positive is None else str(positive),
        group=group,
        baselines=_listed(baselines) or (),
        training_rows=training_rows,
        one_vs_all=one_vs_all,
        comparison=comparison,
        uneven_seeds=uneven_seeds,
        columns=columns or {},
        keys=keys or {},
    )
    with Display(quiet=quiet) as display:
        results = Results(import_table(source, options, Path(runs), display))
        for note in [describe_import(results), *results.manifest.notes]:
            display.note(note)
        sweep = StoredSweep(results)
        sweep._publish(display)
    return sweep


def adapt(
    model: str | Path,
    data: str | Path | pd.DataFrame,
    out: str | Path,
    *,
    refer: float | None = None,
    target: str | None = None,
    group: str | None = None,
    recode: Mapping[Any, Any] | None = None,
    label_sep: str | None = None,
    weights: str | Path | None = None,
    force: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write a copy of an exported model whose risks, limits and guard are set on labelled cases of another site.

    Labels and patients are read as the sweep read its own, as far as the model records that.

    Args:
        model: The folder that `export` or `adapt` made. It is never changed.
        data: A few dozen of the site's cases or more, as a DataFrame or the path of a table, of images or of an `.npz`.
            They must be consecutive or random cases, and not picked by their outcome.
        out: The folder to make.
        refer: Set the threshold so that this share of the site's cases is uncertain. By default, it is kept.
        target: The column of labels.
        group: The column of patients.
        recode: The model's class for each label that is written otherwise, or None to leave its rows out.
        label_sep: What stands between the findings that the target lists.
        weights: The backbone's file, if the sweep named one.
        force: Whether to replace a model that is already in `out`.
        quiet: Whether to hide the progress.

    Returns:
        The cross-validated figures and what they mean, as `uqsweep adapt --json` prints them.

    Raises:
        InputError: The model or the data cannot be used, or `out` is taken.

    Examples:
        >>> sweeps.adapt("model", "north.csv", "north-model")["beats_prevalence"]  # doctest: +SKIP
    """
    from sweeps.export.adapting import adapt_folder

    given = {"target": target, "group": group, "recode": recode, "label_sep": label_sep, "weights": weights}
    with Display(quiet=quiet) as display:
        return adapt_folder(Path(model), data, Path(out), given, display, refer=refer, force=force)


def load(folder: str | Path) -> "StoredSweep":
    """Open the stored results of a sweep that has been run or imported.

    Args:
        folder: The sweep's folder. A sweep that is still running is read as it is now.

    Examples:
        >>> sweep = sweeps.load("runs/quickstart")  # doctest: +SKIP
    """
    return StoredSweep(Results.open(Path(folder)))


class Rules(TypedDict, total=False):
    """These keywords change how the winning configuration, score and threshold are chosen.

    Each replaces its own part of the sweep's current rules, for one call.

    Attributes:
        by: The metric to optimise. Several give a Pareto front.
        require: What the winner must reach on validation rows, such as `"usen>=0.8"`.
        refer: Miss the fewest errors while referring at most this share of the cases.
        operating_point: A rate to reach by moving the cut, such as `"sensitivity>=0.95"`, or `"none"`.
        score: The uncertainty scores to choose among, such as `"margin"`.
        thresholds: The thresholds to choose among, or `"auto"` for fine ones.
        sets: How often conformal prediction sets must hold the true class, such as 0.9.
        sets_by_class: Whether that share must hold within each class.
        rule_out: A rate for a low limit on the risk, such as `"sensitivity>=0.95"` or `"npv>=0.99"`, or `"none"`.
        rule_in: A rate for a high limit, such as `"specificity>=0.9"` or `"ppv>=0.8"`. What lies between is referred.
        guarantee: Whether those limits must hold for new patients, with `confidence`.
        confidence: The probability with which a guarantee, or a certificate of `max_risk`, holds. By default, 0.95.
        reset: Whether to start from the sweep file's rules, and not from saved ones.

    Examples:
        >>> sweep.best(refer=0.2, operating_point="sensitivity>=0.95")  # doctest: +SKIP
    """

    by: Names
    require: Names
    refer: float | None
    operating_point: str | None
    score: Names
    thresholds: str | Sequence[float] | None
    sets: float | None
    sets_by_class: bool | None
    rule_out: str | None
    rule_in: str | None
    guarantee: bool | None
    confidence: float | None
    reset: bool


class StoredSweep:
    """A stored sweep chooses among the models that were tried, reports on them, and exports the winner.

    `run`, `load` and `import_predictions` each return one. Do not construct it yourself.

    Examples:
        >>> sweep = sweeps.load("runs/quickstart")  # doctest: +SKIP
        >>> sweep.best()["threshold"]  # doctest: +SKIP
    """

    def __init__(self, results: Results) -> None:
        self._results = results

    def __repr__(self) -> str:
        return f"<StoredSweep {self.folder}, {len(self._results.configurations)} configurations>"

    def _repr_html_(self) -> str:
        """Return the answer and the leaders, for a notebook."""
        if not self._results.trained():
            return html.escape(repr(self))
        verdict = self._verdict()
        brief = Brief.of(verdict)
        lines = [repr(self), brief.headline, *(f"{line.label}: {line.text}" for line in brief.lines)]
        lines += [f"Warning: {warning.text}" for warning in brief.warnings]
        leaders = choice_tables.leaderboard(verdict).frame().head().to_html(index=False, float_format="{:.3f}".format)
        return "".join(f"<p>{html.escape(line)}</p>" for line in lines) + leaders

    @property
    def folder(self) -> Path:
        """The folder in which the sweep is stored."""
        return self._results.folder.path

    def rules(self, **rules: Unpack[Rules]) -> str:
        """Describe in a sentence how the winner is chosen.

        Args:
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Examples:
            >>> print(sweep.rules(refer=0.2))  # doctest: +SKIP
        """
        return str(self._criteria(rules))

    def best(
        self,
        *,
        max_risk: float | None = None,
        seed: int | None = None,
        save: bool = False,
        config: str | None = None,
        **rules: Unpack[Rules],
    ) -> dict[str, Any]:
        """Choose a configuration, score and threshold on validation rows, and return them with their test figures.

        Args:
            max_risk: Certify a threshold at which at most this share of the rows that are called certain is wrong. It
                needs the reserved rows of `split.calibration`.
            seed: The seed whose model `max_risk` certifies. By default it is the model that `export` writes.
            save: Whether to make these the sweep's current rules. The report and MLflow then follow them.
            config: The id or label of a configuration to judge in the winner's place.
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Returns:
            The choice and its evidence, as `uqsweep best --json` prints them.

        Examples:
            >>> sweep.best(require="usen>=0.8")["threshold"]  # doctest: +SKIP
        """
        return self._verdict(max_risk=max_risk, seed=seed, save=save, config=config, **rules).as_json()

    def leaderboard(self, **rules: Unpack[Rules]) -> pd.DataFrame:
        """Rank the configurations by their validation figures.

        Args:
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Returns:
            A row for each configuration, best first, with its means over seeds at its own threshold.

        Examples:
            >>> sweep.leaderboard(by="augrc").head()  # doctest: +SKIP
        """
        frame = choice_tables.leaderboard(self._verdict(**rules)).frame()
        return frame.assign(
            **{name: pd.to_numeric(frame[name], "coerce") for name in ("threshold", "cut") if name in frame}
        )

    def effects(self, **rules: Unpack[Rules]) -> pd.DataFrame:
        """Estimate what changing one setting of the best network does, on validation rows and paired seeds.

        `search.effects` trains the changes. Without it there are only those that the search happened to try.

        Args:
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Returns:
            A row for each `setting` and `value`, as in `report/tables/effects.csv`. `difference` is the objective
            with that value less the best network's, and `low` to `high` is its 95% interval.

        Examples:
            >>> sweep.effects().query("clear")  # doctest: +SKIP
        """
        from sweeps.report.effects import effects_frame

        return effects_frame(self._choice(rules))

    def results(self) -> pd.DataFrame:
        """Return every metric, in a row for each configuration, seed, split, task and threshold.

        Examples:
            >>> sweep.results().query("split == 'validation'")  # doctest: +SKIP
        """
        return pd.concat(self.results_by_configuration(), ignore_index=True)

    def results_by_configuration(self) -> Iterator[pd.DataFrame]:
        """Yield the rows of `results` for one configuration at a time, which takes less memory.

        Examples:
            >>> sum(len(table) for table in sweep.results_by_configuration())  # doctest: +SKIP
        """
        criteria = self._criteria({})
        return results_tables([assess(each, criteria).evaluation for each in self._results.evaluations()])

    def predictions(self, config: str | None = None, *, seed: int | None = None) -> pd.DataFrame:
        """Return what one model predicted for each of its validation and test rows.

        Args:
            config: A configuration's id or label. By default, it is the chosen one.
            seed: The seed whose model and split are meant. By default it is seed 0. With folds it is the final
                model, and every patient has the prediction of the fold that held them out.

        Examples:
            >>> sweep.predictions(seed=3).query("split == 'test'")  # doctest: +SKIP
        """
        return predictions_table(self._candidate(config), self._results.manifest.seed_position(seed))

    def all_predictions(self, *, columns: Names = None) -> pd.DataFrame:
        """Return the predictions of every configuration and seed, as a table that `import_predictions` reads.

        Args:
            columns: Columns of the sweep's data to add to each row.

        Examples:
            >>> sweep.all_predictions(columns=["sex"])  # doctest: +SKIP
        """
        from sweeps.imported.exporting import all_predictions

        return pd.concat(all_predictions(self._results, _listed(columns) or ()), ignore_index=True)

    def breakdown(self, column: str | None = None, *, config: str | None = None) -> pd.DataFrame:
        """Return test figures for each true class, with the test rows of all seeds pooled.

        Args:
            column: A column of the table or labels file. Each of its values gets figures of its own.
            config: A configuration's id or label. By default, it is the chosen one.

        Examples:
            >>> sweep.breakdown("sex")  # doctest: +SKIP
        """
        return case_tables.breakdown(self._candidate(config), column).frame()

    def compare(self, first: str, second: str, *, by: Names = None) -> dict[str, Any]:
        """Estimate by how much two configurations differ, over paired seeds and each at its own threshold.

        Args:
            first: A configuration's id or label.
            second: The id or label of the configuration whose figures are subtracted.
            by: The metrics to compare. By default, they are UAcc, USen, accuracy, UAUROC and ECE. In a triage
                they are coverage, sensitivity, specificity, AUROC and Brier.

        Returns:
            The differences and their intervals, by split and metric, as `uqsweep compare --json` prints them.

        Examples:
            >>> sweep.compare("mc", "ordinary", by="usen")["test"]  # doctest: +SKIP
        """
        pair = (self._candidate(first), self._candidate(second))
        usual = _COMPARED_IN_TRIAGE if self._criteria({}).aims else COMPARED
        metrics = [metric_name(name) for name in _listed(by) or usual]
        found: dict[str, Any] = {
            key: {"config_id": c.config.id, "name": c.evaluation.name, "threshold": c.threshold} | c.score_and_cut()
            for key, c in zip(("first", "second"), pair, strict=True)
        }
        found["intervals"] = {}
        for split in ("validation", "test"):
            found[split] = {name: asdict(d) for name, d in differences(*pair, split, metrics).items()}
            found["intervals"][split] = self._results.manifest.design.interval_method(split)
        return found

    def report(
        self,
        *,
        columns: Names = None,
        pdf: bool = False,
        cases: bool | None = None,
        config: str | None = None,
        **rules: Unpack[Rules],
    ) -> Path:
        """Write a web page that explains the choice, with its tables and figures as files beside it.

        Args:
            columns: Columns of the data whose subgroups get figures of their own.
            pdf: Whether to write the figures as PDF as well as SVG.
            cases: Whether to show patients' images, ids and file paths. Later reports keep to what is given here.
            config: A configuration's id or label. By default, it is the chosen one.
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Returns:
            The path of the page, which is `report/index.html` in the sweep's folder.

        Examples:
            >>> sweep.report(columns=["sex"], cases=False)  # doctest: +SKIP
        """
        choice = self._choice(rules).about(config)
        return freshness.write(self._results, choice, columns=_listed(columns) or (), pdf=pdf, cases=cases)

    def figure(self, name: str, *, columns: Names = None, **rules: Unpack[Rules]) -> "Figure":
        """Draw one of the report's charts as a matplotlib figure.

        Args:
            name: The chart's name, such as `roc`, `calibration` or `trade_off`. An unknown name raises an error that
                lists this sweep's charts.
            columns: For `subgroups`, further columns of the data to divide the test rows by.
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Examples:
            >>> sweep.figure("roc").savefig("roc.pdf")  # doctest: +SKIP
        """
        from sweeps.report.page import figure

        return figure(self._results, self._choice(rules), name, _listed(columns) or ())

    def export(
        self,
        out: str | Path | None = None,
        *,
        config: str | None = None,
        seed: int | None = None,
        threshold: float | None = None,
        max_risk: float | None = None,
        force: bool = False,
        guard: bool = True,
        register: str | None = None,
        **rules: Unpack[Rules],
    ) -> "Model":
        """Retrain one seed of the chosen configuration, and save it as a model that classifies new cases.

        Args:
            out: The folder to make. It may be left out with `register`.
            config: A configuration's id or label. By default, it is the chosen one.
            seed: The seed whose model is exported. By default it is seed 0, or with folds the final model.
            threshold: An uncertainty threshold to use in place of the chosen one.
            max_risk: Certify a threshold at which at most this share of the rows that are called certain is wrong. It
                needs the reserved rows of `split.calibration`.
            force: Whether to replace a model that is already in `out`.
            guard: Whether the model flags input that is unlike the training rows. The sweep file can also forbid that.
            register: A name in MLflow's registry, of which the model becomes a new version.
            **rules: Changes to the rules of the choice, such as `refer=0.2`. [`Rules`][sweeps.api.Rules] lists them.

        Returns:
            The model. If it was registered, its `origin["registered"]` has the version's `uri` and `tracking_uri`.

        Examples:
            >>> model = sweep.export("model", refer=0.2)  # doctest: +SKIP
        """
        self._require_trained_here("export", "Use your own model with the threshold and cut that `best` gives.")
        from sweeps.export.packaging import export
        from sweeps.tracking.registry import Registration

        if out is None and register is None:
            raise InputError(
                f"Name the model's folder with {option('out')}, or its name in MLflow with {option('register')}."
            )
        choice = self._choice(rules, needs_threshold=threshold is not None or max_risk is not None).about(config)
        registration = None if register is None else Registration.checked(self._results, register)
        plugins.look_in(self._results.manifest.modules_folder)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model") if out is None else Path(out)
            model = export(
                choice.leader,
                choice,
                folder,
                seed=self._results.manifest.seed_position(seed),
                threshold=threshold,
                max_risk=max_risk,
                force=force,
                has_guard=guard,
            )
            return registration.add_version(model, folder, is_kept=out is not None) if registration else model

    def validate(
        self,
        data: str | Path | pd.DataFrame,
        *,
        name: str | None = None,
        seeds: int | None = None,
        labelled: bool = True,
        config: str | None = None,
        address: str | None = None,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Test the chosen model on another source's data, and say whether that data differs from the sweep's.

        The result is stored for the report. It has no part in the choice.

        Args:
            data: A DataFrame, or the path of a table, of images or of an `.npz`.
            name: The name under which the result is stored. By default, it is the file's name.
            seeds: How many seeds' models to test. By default, there are up to 30.
            labelled: Whether to use the data's labels, if it has any.
            config: A configuration's id or label. By default, it is the chosen one.
            address: The Ray cluster to work on, as `HOST:PORT` or `auto`. By default, this machine does the work.
            quiet: Whether to hide the progress.

        Returns:
            The figures, as `uqsweep validate --json` prints them.

        Examples:
            >>> sweep.validate("other-hospital.csv")["metrics"]["accuracy"]  # doctest: +SKIP
        """
        self._require_trained_here("validate", "Import their predictions for the outside data as test rows.")
        from sweeps.robustness.validation import validate

        source = data if isinstance(data, pd.DataFrame) else Path(data)
        with Display(quiet=quiet) as display:
            found = validate(
                self._results,
                self._choice({}).about(config),
                source,
                display,
                name=name,
                seeds=seeds,
                labelled=labelled,
                address=address,
            )
            self._publish(display)
        return found

    def stress(
        self,
        *,
        seeds: int | None = None,
        runners_up: int = 2,
        images: str | Path | None = None,
        config: str | None = None,
        address: str | None = None,
        quiet: bool = False,
    ) -> dict[str, Any]:
        """Damage the test rows by degrees, and count the errors that get through, with and without the guard.

        The result is stored for the report. It has no part in the choice.

        Args:
            seeds: How many seeds' models to test. By default, there are up to 10.
            runners_up: How many configurations after the winner to test as well.
            images: The folder or labels file of the sweep's images, if they have moved.
            config: A configuration's id or label. By default, it is the chosen one.
            address: The Ray cluster to work on, as `HOST:PORT` or `auto`. By default, this machine does the work.
            quiet: Whether to hide the progress.

        Returns:
            The figures, as `uqsweep stress --json` prints them.

        Examples:
            >>> sweep.stress(seeds=3, runners_up=0)  # doctest: +SKIP
        """
        self._require_trained_here("stress", "Import their predictions for damaged cases as test rows.")
        from sweeps.robustness.stress import stress

        moved_to = None if images is None else Path(images)
        with Display(quiet=quiet) as display:
            found = stress(
                self._results,
                self._choice({}).about(config),
                display,
                seeds=seeds,
                runners_up=max(0, runners_up),
                images=moved_to,
                address=address,
            )
            self._publish(display)
        return found

    def sync(self, uri: str | None = None, *, repair: bool = False) -> str:
        """Write to MLflow whatever it lacks of this sweep.

        Args:
            uri: The address of an MLflow server or store. By default, it is the sweep's own.
            repair: Whether to mend the embedded store first.

        Returns:
            What was written, in words.

        Examples:
            >>> print(sweep.sync())  # doctest: +SKIP
        """
        from sweeps.tracking.sync import sync_folder

        return sync_folder(self._results.folder, uri, repair_first=repair, known=self._results)

    def _verdict(
        self,
        *,
        max_risk: float | None = None,
        seed: int | None = None,
        save: bool = False,
        config: str | None = None,
        **rules: Unpack[Rules],
    ) -> Verdict:
        if save and max_risk is not None:
            raise InputError(
                f"{option('max_risk')} certifies one seed's model, so it cannot be saved. Give it to `export`."
            )
        if save and config is not None:
            raise InputError(f"Only rules are saved, so {option('config')} cannot be. Give it to `export`.")
        choice = self._choice(rules, needs_threshold=max_risk is not None).about(config)
        certificate, seed = None, self._results.manifest.seed_position(seed)
        if max_risk is not None:
            certificate = certify(choice.winner.evaluation, max_risk, confidence=choice.criteria.confidence, seed=seed)
        if save:
            self._results.save_rules(choice.criteria.changes)
            choice.keep()
            with Display() as display:
                self._publish(display, is_new_choice=True)
        return Verdict.of(choice, certificate, seed)

    def _require_trained_here(self, command: str, instead: str) -> None:
        if self._results.manifest.imported:
            raise InputError(
                f"`{command}` needs the models, and {self._results.folder.shown} holds only their imported "
                f"predictions: no inputs, no weights and no way to train them. {instead}"
            )

    def _publish(self, display: Display, *, is_new_choice: bool = False) -> None:
        """Bring any report, and MLflow, in line with what was just stored."""
        from sweeps.tracking.sync import stays_here

        display.step("Writing to the report and MLflow")
        # A report may show patients, so a first one is not made unasked if it would go to a server.
        is_wanted = freshness.has_page(self._results) or (is_new_choice and stays_here(self._results.folder))
        if is_wanted and not freshness.current_page(self._results):
            freshness.write(self._results, self._choice({}), redraw=False)
        try:
            self.sync()
        except (UnfinishedError, InputError) as error:
            warnings.warn(f"This is stored. MLflow lacks it until `uqsweep sync`: {error}", stacklevel=3)

    def _choice(self, rules: Rules, *, needs_threshold: bool = False) -> Choice:
        """A threshold that is given or certified takes the place of the sweep's limits."""
        if needs_threshold and self._criteria(rules).aims:
            if any(rules.get(name) not in (None, "none") for name in ("rule_out", "rule_in", "guarantee")):
                raise InputError(
                    f"The limits of {option('rule_out')} and {option('rule_in')} decide who is referred, so they "
                    f"cannot go with {option('max_risk')} or {option('threshold')}."
                )
            rules = rules | {"rule_out": "none", "rule_in": "none"}
        return choose(self._results, self._criteria(rules))

    def _criteria(self, rules: Rules) -> Criteria:
        given: dict[str, Any] = {**rules, "by": rules.get("by") or None}
        for name in given.keys() - Rules.__optional_keys__:
            raise TypeError(f"There is no option {name!r}. {suggest(name, Rules.__optional_keys__)}")
        reset = given.pop("reset", False)
        try:
            asked = RuleChanges.model_validate(given)
        except ValidationError as error:
            raise explain(error, RuleChanges) from None
        return Criteria.current(self._results, asked, reset=reset)

    def _candidate(self, config: str | None) -> Candidate:
        if config is None:
            return self._choice({}).winner
        criteria = self._criteria({})
        return with_guarantee(self._named(config, criteria), criteria, self._results.manifest.design.default_seed)

    def _named(self, config: str, criteria: Criteria) -> Candidate:
        return assess(self._results.of(self._results.find(config)), criteria)


def _listed(names: Names) -> Sequence[str] | None:
    return [names] if isinstance(names, str) else names
