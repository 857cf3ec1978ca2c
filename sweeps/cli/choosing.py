"""The commands that read a sweep's results. None of them trains anything."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sweeps
from sweeps.cli.options import (
    By,
    Confidence,
    Config,
    Csv,
    Folder,
    Guarantee,
    Json,
    MaxRisk,
    OperatingPoint,
    Refer,
    Require,
    Reset,
    RuleIn,
    RuleOut,
    Score,
    Seed,
    Sets,
    SetsByClass,
    Thresholds,
    rules_among,
)
from uqtrain.errors import InputError


def best(
    folder: Folder,
    by: By = None,
    require: Require = None,
    refer: Refer = None,
    rule_out: RuleOut = None,
    rule_in: RuleIn = None,
    guarantee: Guarantee = None,
    confidence: Confidence = None,
    operating_point: OperatingPoint = None,
    score: Score = None,
    thresholds: Thresholds = None,
    sets: Sets = None,
    sets_by_class: SetsByClass = None,
    reset: Reset = False,
    max_risk: MaxRisk = None,
    seed: Seed = None,
    config: Config = None,
    save: Annotated[bool, Option("--save", help="Keep these rules for export, report and MLflow.")] = False,
    verbose: Annotated[bool, Option("--verbose", help="Add the leaderboard, all figures and all warnings.")] = False,
    as_json: Json = False,
) -> None:
    """Say which model and rule to use, what they do to 1,000 cases, and whether that holds."""
    from sweeps.cli.printing import print_json, print_verdict

    rules = rules_among(locals())
    verdict = sweeps.load(folder)._verdict(max_risk=max_risk, seed=seed, save=save, config=config, **rules)
    print_json(verdict.as_json()) if as_json else print_verdict(verdict, verbose=verbose)
    if save:
        print("These are now the sweep's rules. `best --reset --save` goes back to its file's.", file=sys.stderr)
    elif not as_json and max_risk is None and config is None and any(rules.values()):
        commands = "`report`" if verdict.sweep.manifest.imported else "`export`, `report`"
        print(f"Add --save to make these the rules of {commands} and MLflow.")


def compare(
    folder: Folder,
    first: Annotated[str, Argument(metavar="A", help="A configuration's id or label.")],
    second: Annotated[str, Argument(metavar="B", help="Another.")],
    by: Annotated[list[str] | None, Option(metavar="METRIC", help="What to compare. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """Compare two configurations over paired seeds."""
    from sweeps.cli.printing import print_json, print_table
    from sweeps.report.choice_tables import comparison
    from sweeps.report.rule_texts import rule_text

    with _by_current_rules(folder) as sweep:
        compared = sweep.compare(first, second, by=by)
    if as_json:
        print_json(compared)
        return
    for letter, side in ("A", sweep._candidate(first)), ("B", sweep._candidate(second)):
        rule = rule_text(side.rule, side.evaluation.sweep.manifest.positive_name)
        print(f"{letter}: {side.evaluation.name} ({side.config.id}), {rule}")
    for split in ("validation", "test"):
        print_table(comparison(compared, split))
    print("\nP(improvement) is the share of seeds, or of repeats, in which A is better, with ties as half.")


def report(
    folder: Folder,
    by: By = None,
    require: Require = None,
    refer: Refer = None,
    rule_out: RuleOut = None,
    rule_in: RuleIn = None,
    guarantee: Guarantee = None,
    confidence: Confidence = None,
    operating_point: OperatingPoint = None,
    score: Score = None,
    thresholds: Thresholds = None,
    sets: Sets = None,
    sets_by_class: SetsByClass = None,
    reset: Reset = False,
    config: Config = None,
    column: Annotated[list[str] | None, Option(help="Add subgroups by this column. Repeatable.")] = None,
    pdf: Annotated[bool, Option("--pdf", help="Write the figures as PDF as well as SVG.")] = False,
    cases: Annotated[
        bool | None,
        Option("--cases/--no-cases", help="Show patients' images, ids and file paths. Later reports do the same."),
    ] = None,
) -> None:
    """Write DIR/report/index.html, with its tables and figures as files, and attach it in MLflow."""
    rules = rules_among(locals())
    sweep = sweeps.load(folder)
    print(sweep.report(columns=column, pdf=pdf, cases=cases, config=config, **rules), flush=True)
    print(sweep.rules(**rules), file=sys.stderr)
    if config or any(rules.values()):
        print(
            "MLflow holds only a report of the choice by the sweep's current rules, which `best --save` sets.",
            file=sys.stderr,
        )
    try:
        sweep.sync()
    except (sweeps.UnfinishedError, sweeps.InputError) as error:
        print(f"It is not yet attached in MLflow, which `uqsweep sync` does. {error}", file=sys.stderr)


def breakdown(
    folder: Folder,
    by: Annotated[str | None, Option(metavar="COLUMN", help="A column of the labels file or table.")] = None,
    config: Config = None,
    csv: Annotated[Path | None, Option(metavar="FILE", help="Also write it to this file.")] = None,
) -> None:
    """Show test figures, and the cases missed with confidence, by true class and by a column."""
    from sweeps.cli.printing import print_table
    from sweeps.report.formats import Table
    from uqtrain.data.spreadsheets import write_csv

    with _by_current_rules(folder) as sweep:
        frame = sweep.breakdown(by, config=config)
    print_table(Table(f"By {by or 'true class'}", "Test figures, pooled over all seeds.", frame.to_dict("records")))
    if csv:
        write_csv([frame], csv)


def results(folder: Folder, csv: Csv) -> None:
    """Write every metric, for each configuration, seed, split, task and threshold."""
    from uqtrain.data.spreadsheets import write_csv

    with _by_current_rules(folder) as sweep:
        rows = write_csv(sweep.results_by_configuration(), csv)
    print(f"Wrote {rows:,} rows to {csv}.", file=sys.stderr)


def predictions(
    folder: Folder,
    csv: Csv,
    config: Config = None,
    seed: Seed = None,
    everything: Annotated[
        bool, Option("--all", help="Of every configuration and seed, as `import` reads them.")
    ] = False,
    column: Annotated[list[str] | None, Option(help="With --all, add this column of the data. Repeatable.")] = None,
) -> None:
    """Write one model's predictions for the rows that it held out, or all predictions."""
    from uqtrain.data.spreadsheets import write_csv

    if everything and (config or seed):
        raise InputError("--all writes every configuration and seed, so leave out --config and --seed.")
    if column and not everything:
        raise InputError("--column goes with --all.")
    if everything:
        from sweeps.evaluation.results import Results
        from sweeps.imported.exporting import all_predictions, import_command

        stored = Results.open(folder)
        rows = write_csv(all_predictions(stored, column or ()), csv)
        print(f"Wrote {rows:,} rows to {csv}. {import_command(stored, csv)}", file=sys.stderr)
        return
    with _by_current_rules(folder) as sweep:
        rows = write_csv([sweep.predictions(config, seed=seed)], csv)
    print(f"Wrote {rows:,} rows to {csv}.", file=sys.stderr)


@contextmanager
def _by_current_rules(folder: Path) -> Iterator["sweeps.StoredSweep"]:
    """Afterwards it says which those were, since they may be saved ones."""
    sweep = sweeps.load(folder)
    yield sweep
    print(sweep.rules(), file=sys.stderr)
