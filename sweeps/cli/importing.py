"""`import`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import sweeps
from sweeps.cli.options import RUNS, Column, Group, Runs, column_names


def import_(
    file: Annotated[
        Path, Argument(metavar="FILE", help="CSV or Parquet: model, seed or fold, split, id, label, p_<class>...")
    ],
    name: Annotated[str, Option(help="Of the sweep, and so of its folder.")],
    runs: Runs = RUNS,
    positive: Annotated[str | None, Option(metavar="CLASS", help="Of two, the one whose sensitivity is meant.")] = None,
    group: Group = None,
    baseline: Annotated[list[str] | None, Option(metavar="MODEL", help="Set the winner beside it. Repeatable.")] = None,
    training_rows: Annotated[
        int | None, Option(metavar="ROWS", help="How many trained a model, if the file does not list them.")
    ] = None,
    one_vs_all: Annotated[bool, Option("--one-vs-all", help="Each class has a sigmoid of its own.")] = False,
    comparison: Annotated[
        bool, Option("--comparison", help="The models were fixed beforehand, so show the test figures of all.")
    ] = False,
    uneven_seeds: Annotated[
        bool, Option("--uneven-seeds", help="List models that lack seeds. They cannot win.")
    ] = False,
    column: Column = None,
    changes: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="A rule, as search.objective=augrc. Repeatable.")
    ] = None,
) -> None:
    """Make a sweep's folder from the predictions of your own training code."""
    from sweeps.cli.printing import print_verdict
    from sweeps.definition.sweep_file import apply_changes

    keys: dict[str, Any] = {}
    apply_changes(keys, changes or ())
    sweep = sweeps.import_predictions(
        file,
        name=name,
        runs=runs,
        positive=positive,
        group=group,
        baselines=baseline,
        training_rows=training_rows,
        one_vs_all=one_vs_all,
        comparison=comparison,
        uneven_seeds=uneven_seeds,
        columns=column_names(column),
        keys=keys,
    )
    print_verdict(sweep._verdict())
    folder = shlex.quote(str(runs / sweep.folder.name))
    elsewhere = "" if runs == RUNS else f" --runs {shlex.quote(str(runs))}"
    print(f"\nNext:\n  uqsweep best {folder}\n  uqsweep report {folder}\n  uqsweep ui{elsewhere}")
