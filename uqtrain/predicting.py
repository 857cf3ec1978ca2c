"""From a file of cases to a file of predictions: for `uqsweep predict`, and for the script in a model's folder."""

import argparse
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

from uqtrain import plugins
from uqtrain.data.spreadsheets import write_csv
from uqtrain.errors import InputError
from uqtrain.model import Model


def predict_to_file(
    model: Path, cases: Path, csv: Path, weights: Path | None, progress: Callable[[int, int], None] | None = None
) -> str:
    """Returns a summary, in words."""
    if csv.exists() and cases.exists() and csv.samefile(cases):
        raise InputError(f"--csv {csv} is the input, which would be lost. Name another file.")
    for folder in (model.absolute() / "code", Path.cwd()):
        plugins.look_in(folder)
    loaded = Model.load(model)
    table = loaded.predict(cases, weights=weights, progress=progress)
    write_csv([table], csv)
    uncertain, unfamiliar, referred = (f"{table[column].sum():,}" for column in ("uncertain", "unfamiliar", "refer"))
    guarded = f"{unfamiliar} unfamiliar" if loaded.guard else "no guard looked for unfamiliar ones"
    return f"Wrote {len(table):,} rows to {csv}; {uncertain} are uncertain, and {guarded}. Refer {referred}."


def main(model: Path) -> None:
    parser = argparse.ArgumentParser(description="Classify new cases, and mark the uncertain and the unfamiliar ones.")
    parser.add_argument("cases", type=Path, metavar="INPUT", help="a table, an .npz, an image or a folder of them")
    parser.add_argument("--csv", type=Path, metavar="FILE", required=True, help="the file to write")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="the backbone's, if the sweep named a file")
    options = parser.parse_args()
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        print(predict_to_file(model, options.cases, options.csv, options.weights), file=sys.stderr)
    except (InputError, OSError) as error:
        parser.exit(2, f"Error: {error}\n")
