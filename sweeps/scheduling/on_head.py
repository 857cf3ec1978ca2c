"""What a job does on the head: run the uploaded sweep, or send a sweep's folder back.

The Jobs API offers no download, so a folder travels as the output of a job: a zip archive in base64.
That way a laptop needs the dashboard's port and nothing else.
"""

import base64
import io
import json
import os
import sys
import zipfile
from pathlib import Path

from uqtrain.errors import InputError
from uqtrain.files import folder_name, write_atomically

NAME_VARIABLE, SWEEP_FILE = "UQSWEEP_SWEEP_TO_SEND", "uploaded-sweep.yaml"
_FETCHING = "fetch.lock"
_MARK, _BYTES_IN_A_LINE = "uqsweep:", 3 << 16


def receive(output: str, path: Path) -> Path:
    """Unpack a sender's output into a sweep's folder, which is new or an earlier copy of the same sweep."""
    from sweeps.store.folder import SweepFolder

    lines = output.splitlines()
    content = b"".join(base64.b64decode(line.removeprefix(_MARK)) for line in lines if line.startswith(_MARK))
    if not zipfile.is_zipfile(io.BytesIO(content)):
        raise InputError(f"The folder could not be fetched: {lines[-1][:500] if lines else 'nothing came back.'}")
    folder = SweepFolder(path)
    if not (folder.path / _FETCHING).exists():
        folder.require_usable()
    with zipfile.ZipFile(io.BytesIO(content)) as archive, folder.locked():
        if folder.exists() and folder.read_manifest().id != json.loads(archive.read("sweep.json"))["id"]:
            raise InputError(f"{path} holds another sweep of that name. Name another folder with --runs.")
        if folder.exists():
            folder.upgrade_records()  # What was saved here stays, beside a manifest that may be of a later format.
        (folder.path / _FETCHING).touch()  # Until sweep.json is there, nothing else shows whose these files are.
        for name in sorted(archive.namelist(), key=lambda name: name == "sweep.json"):
            if (folder.path / name).resolve().is_relative_to(folder.path.resolve()):
                write_atomically(folder.path / name, archive.read(name))
        (folder.path / _FETCHING).unlink()
    return path


def _runs() -> Path:
    return Path(os.environ.get("UQSWEEP_RUNS") or "~/uqsweep-runs").expanduser()


def _send(name: str) -> None:
    name = folder_name(name)
    stored = sorted(path.parent.name for path in _runs().glob("*/sweep.json"))
    if name not in stored:
        sys.exit(f"{_runs()} on the head has no sweep {name!r}. It has: {', '.join(stored) or 'none'}.")
    folder, buffer = _runs() / name, io.BytesIO()
    final = _parts_of_the_final_model(folder)
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in sorted(folder.rglob("*")):
            # A job's log cannot carry gigabytes, so only the weights that `export` needs by default travel.
            is_weights = file.parent.parent == folder / "weights" and file.suffix == ".safetensors"
            is_left = is_weights and file.stem != "0000" and (file.parent.name, int(file.stem)) not in final
            if file.is_file() and file.suffix not in {".lock", ".partial"} and not is_left:
                archive.write(file, file.relative_to(folder))
    buffer.seek(0)
    while chunk := buffer.read(_BYTES_IN_A_LINE):
        print(_MARK + base64.b64encode(chunk).decode())


def _parts_of_the_final_model(folder: Path) -> set[tuple[str, int]]:
    """Return the configuration and the seed of each, if the sweep has folds and has kept any weights."""
    if not (folder / "weights").exists():
        return set()
    from sweeps.evaluation.results import Results
    from sweeps.selection.choice import choose

    if not (results := Results.open(folder)).trained() or results.manifest.design.default_seed is not None:
        return set()
    winner = choose(results).winner.config
    return {(part.id, seed) for seed in range(results.final_seeds(winner)) for part, _ in results.parts(winner, seed)}


if __name__ == "__main__":
    if sys.argv[1] == "send":
        _send(os.environ[NAME_VARIABLE])
    else:
        command = ["run", SWEEP_FILE, "--address", "auto", "--runs", str(_runs())]
        os.execv(sys.executable, [sys.executable, "-m", "sweeps", *command])
