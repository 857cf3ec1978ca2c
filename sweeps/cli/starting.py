"""`init`, `check`, `presets` and `schema`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from sweeps.cli.options import RUNS, Changes, Data, Runs, SweepName
from uqtrain.errors import InputError


def init(
    data: Annotated[Path, Argument(help="A table, class folders, a labels file of images, or an .npz.")],
    out: Annotated[Path, Option(help="The file to write.")] = Path("sweep.yaml"),
    target: Annotated[
        str | None, Option(help="The column of labels if the guess is wrong, or columns of findings: a,b,c.")
    ] = None,
    encoding: Annotated[
        str | None, Option(metavar="NAME", help="The text encoding of the table, such as cp1252, if it is not UTF-8.")
    ] = None,
) -> None:
    """Write a commented sweep file for your data."""
    from sweeps.definition.starter import starter_file
    from uqtrain.files import write_atomically

    if out.exists():
        raise InputError(f"{out} already exists. Name another file with --out.")
    text, summary = starter_file(data, out.absolute().parent, target, encoding)
    write_atomically(out, text.encode())
    name = shlex.quote(str(out))
    print(f"{summary}\nWrote {out}. Read it through, then:\n  uqsweep check {name}\n  uqsweep run {name}")


def check(
    sweep: SweepName,
    data: Data = None,
    changes: Changes = None,
    contact_sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Write a sample of the images as the network sees them.")
    ] = None,
    runs: Runs = RUNS,
) -> None:
    """Validate a sweep, and show what was read and what is planned. Nothing is trained."""
    from sweeps.definition import description
    from sweeps.definition.inputs import Inputs
    from sweeps.definition.needs import Needs
    from sweeps.definition.reading import image_source, read_dataset
    from sweeps.definition.sweep_file import load_sweep
    from sweeps.environment import machine_cores, machine_memory
    from sweeps.representations import check_backbones
    from sweeps.store.readings import with_stored_reading
    from uqtrain.files import folder_name

    definition = with_stored_reading(load_sweep(sweep, data=data, changes=changes or ()), runs)
    spec, has_images = definition.spec, definition.spec.data.images is not None
    if contact_sheet:
        from uqtrain.images import write_contact_sheet

        if not has_images:
            raise InputError("--contact-sheet is for a sweep over images.")
        write_contact_sheet(image_source(spec.data, spec.task), contact_sheet)
        print(f"Wrote {contact_sheet}.")
    check_backbones(definition.space.backbones)
    inputs = Inputs(spec, read_dataset(spec, lambda source: description.outline_of_images(source, spec)))
    needs = Needs.of(definition, inputs)
    print(
        description.describe_data(inputs, with_features=not has_images),
        *description.describe_columns(inputs.dataset),
        *(f"Note: {note}" for note in inputs.notes),
        *description.describe_plan(definition, inputs, machine_cores()),
        needs,
        sep="\n",
    )
    for note in needs.require(runs.absolute() / folder_name(spec.name), spec.resources.memory or machine_memory()):
        print(f"Note: {note}")


def presets(name: Annotated[str | None, Argument(help="The preset to print.")] = None) -> None:
    """List the sweeps that come with uqsweep, or print one to start from."""
    from sweeps.presets import names, path

    if name is not None:
        print(path(name).read_text("utf-8"), end="")
        return
    for each in names():
        print(f"{each:22}{path(each).read_text('utf-8').splitlines()[0].removeprefix('# ')}")


def schema() -> None:
    """Print the JSON Schema of sweep files, for completion in an editor."""
    import json

    from sweeps.definition.schema import json_schema

    print(json.dumps(json_schema(), indent=1))
