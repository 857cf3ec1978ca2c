"""How long `check` takes on wide tables, beside pandas, and how soon a table past the limits is refused."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow

from benchmarks.timing import UQSWEEP
from sweeps.report.formats import Table

_PANDAS = "import sys, pandas; pandas.read_csv(sys.argv[1]).describe()"
_ROWS = 200
# A child's peak memory starts from its parent's, so a small process stands between.
_METER = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
"""


class Cost(NamedTuple):
    """Of a whole process, with its start-up."""

    cpu_seconds: float
    megabytes: float
    status: int


def measure(scratch: Path, widths: tuple[int, ...] = (5, 5000, 50_000)) -> list[Table]:
    return [_wide_tables(scratch, widths), _refusals(scratch)]


def _wide_tables(scratch: Path, widths: tuple[int, ...]) -> Table:
    """The narrowest table shows each program's start-up."""
    rows = []
    for width in widths:
        genes = np.random.default_rng(0).normal(8, 2, (_ROWS, width)).round(4)
        table = pd.DataFrame(genes).add_prefix("gene").assign(label=["ill", "well"] * (_ROWS // 2))
        table.to_csv(file := scratch / "genes.csv", index=False)
        ours, theirs = _check(file), _cost([sys.executable, "-c", _PANDAS, str(file)])
        if ours.status or theirs.status:
            raise RuntimeError(f"The table of {width} columns was not read.")
        rows.append(
            {
                "table": f"{_ROWS} × {width:,}",
                "check, CPU s": f"{ours.cpu_seconds:.1f}",
                "pandas, CPU s": f"{theirs.cpu_seconds:.1f}",
                "ratio": f"{ours.cpu_seconds / theirs.cpu_seconds:.2f}",
                "check, MB": f"{ours.megabytes:,.0f}",
                "pandas, MB": f"{theirs.megabytes:,.0f}",
            }
        )
    return Table("`check` beside pandas' read_csv and describe", "", rows)


def _refusals(scratch: Path) -> Table:
    names = np.array([first + second for first in "bcdfghjklm" for second in "abcdefghijklmnopqrst"])
    categories = pd.DataFrame(np.random.default_rng(0).choice(names, (100_000, 45))).add_prefix("code")
    categories.assign(label=["ill", "well"] * 50_000).to_csv(scratch / "categories.csv", index=False)
    with pyarrow.output_stream(scratch / "rows.csv.zst", compression="zstd") as packed:
        for lines in [b"x,label\n", *[b"1,a\n2,b\n" * 1_000_000] * 75]:
            packed.write(lines)
    rows = []
    for name in ("categories.csv", "rows.csv.zst"):
        cost = _check(scratch / name)
        size = f"{(scratch / name).stat().st_size / 1e3:,.0f}"
        figures = {"CPU s": f"{cost.cpu_seconds:.1f}", "MB": f"{cost.megabytes:,.0f}", "status": str(cost.status)}
        rows.append({"file": name, "kB": size, **figures})
    return Table("`check` on tables past the limits", "", rows)


def _check(file: Path) -> Cost:
    sweep = file.with_name("sweep.yaml")
    sweep.write_text(json.dumps({"name": "wide", "data": {"table": file.name}, "space": {"method": "logistic"}}))
    return _cost([*UQSWEEP, "check", str(sweep), "--runs", str(file.with_name("runs"))])


def _cost(command: list[str]) -> Cost:
    seconds, peak, status = subprocess.check_output([sys.executable, "-c", _METER, *command]).split()
    return Cost(float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e3), int(status))
