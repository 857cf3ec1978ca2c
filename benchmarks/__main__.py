"""Measure what the docs report: `python -m benchmarks [PART]...`. All parts take over an hour."""

import argparse
import os
import platform
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import coverage, engine, mlflow_writer, racing, scaling, tables, whole_run
from benchmarks.timing import processor
from sweeps.environment import NO_TELEMETRY
from sweeps.report.formats import Table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = "engine, whole, start, racing, scaling, memory, driver, mlflow, tables or coverage"
    parser.add_argument("parts", nargs="*", metavar="PART", help=names)
    parser.add_argument("--stock-loop", type=Path, help="a script of your own, to time beside ours; see whole_run.py")
    parser.add_argument("--against", type=Path, help="another checkout, whose start is timed beside this one's")
    options = parser.parse_args()
    os.environ.update(NO_TELEMETRY)
    parts: dict[str, Callable[[Path], list[Table]]] = {
        "engine": lambda _: engine.measure(),
        "whole": lambda scratch: whole_run.measure(scratch, options.stock_loop),
        "start": lambda scratch: whole_run.measure_start(scratch, options.against),
        "racing": racing.measure,
        "scaling": scaling.measure,
        "memory": scaling.measure_memory,
        "mlflow": mlflow_writer.measure,
        "driver": scaling.measure_driver,
        "tables": tables.measure,
        "coverage": lambda _: coverage.measure(),
    }
    for unknown in set(options.parts) - set(parts):
        parser.error(f"there is no part {unknown!r}")
    print(f"{engine.CORES} cores of {processor()}, Python {platform.python_version()}")
    for name in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            for table in parts[name](Path(scratch)):
                print(f"\n{table.title}\n\n{table.markdown()}", flush=True)


if __name__ == "__main__":
    main()
