"""`validate` and `stress`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sweeps
from sweeps.cli.options import Config, Folder, Json

Address = Annotated[str | None, Option(help="A Ray cluster: HOST:PORT or auto.")]


def validate(
    folder: Folder,
    data: Annotated[Path, Argument(help="Another source's table, images or .npz, with or without labels.")],
    name: Annotated[str | None, Option(help="To store it under. By default, the file's name.")] = None,
    seeds: Annotated[int | None, Option(help="How many seeds' models. By default, up to 30.")] = None,
    labels: Annotated[bool, Option(help="Use the data's labels, if it has any.")] = True,
    config: Config = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Apply the choice to another hospital's data, and say whether that data differs. It chooses nothing."""
    with _opened_for_ray(folder) as sweep:
        found = sweep.validate(data, name=name, seeds=seeds, labelled=labels, config=config, address=address)
    from sweeps.cli.printing import print_json, print_table
    from sweeps.report.robustness_tables import outside_remarks, outside_tables

    if as_json:
        print_json(found)
        return
    for table in outside_tables(found):
        print_table(table)
    print("", *(f"- {remark}" for remark in [*outside_remarks(found), found["rules"]]), sep="\n")
    print(f"\n{found['summary']}")


def stress(
    folder: Folder,
    seeds: Annotated[int | None, Option(help="How many seeds' models. By default, up to 10.")] = None,
    runners_up: Annotated[int, Option(min=0, max=6, help="How many of those to test as well.")] = 2,
    images: Annotated[Path | None, Option(help="The sweep's images, if they have moved.")] = None,
    config: Config = None,
    address: Address = None,
    as_json: Json = False,
) -> None:
    """Damage the test rows by degrees, and count the errors that get through, with and without the guard."""
    with _opened_for_ray(folder) as sweep:
        found = sweep.stress(seeds=seeds, runners_up=runners_up, images=images, config=config, address=address)
    from sweeps.cli.printing import print_json, print_table
    from sweeps.report.robustness_tables import stress_summary, stress_tables

    if as_json:
        print_json(found)
        return
    print_table(stress_tables(found)[0])
    print_table(stress_summary(found))
    print(f"\n{found['rules']} `uqsweep report` draws these.")


@contextmanager
def _opened_for_ray(folder: Path) -> Iterator["sweeps.StoredSweep"]:
    from sweeps.stopping import ending_on_signals

    with ending_on_signals("Interrupted. The sweep is as it was, and extracted features are kept."):
        from uqtrain import plugins

        plugins.look_in(Path.cwd())
        yield sweeps.load(folder)
