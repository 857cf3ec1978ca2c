"""Starting a sweep folder, or making sure that a stored one is the same sweep."""

import hashlib
import inspect
import secrets
import sys
from typing import Any

from sweeps.credentials import without_credentials
from sweeps.definition.inputs import Inputs
from sweeps.definition.reading import is_positive_guessed
from sweeps.definition.split_design import sites_of
from sweeps.definition.sweep_file import Sweep
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Manifest, installed_versions
from uqtrain.errors import InputError, option
from uqtrain.problem import ENGINE_VERSION


def open_for_run(folder: SweepFolder, sweep: Sweep, inputs: Inputs) -> None:
    """Write the manifest and the data, unless results are stored that they would contradict."""
    identity, code = _identity(inputs), code_digests(sweep.training_code)
    sweep_id, is_fixed_comparison = secrets.token_hex(4), sweep.is_fixed_comparison
    if folder.exists():
        stored, configurations = folder.read_manifest(), folder.read_configurations()
        trained = [c.params for c in configurations if folder.find_blocks(c.id)[0]]
        used = {str(value).partition(":")[0] for params in trained for value in params.values()}
        used |= {str(name).partition(":")[0] for name in (stored.spec.task, stored.spec.data.encoder)}
        stored_code = {module: digest for module, digest in stored.code.items() if module in used}
        if folder.has_predictions() and not configurations:  # Their record is lost, so any module may have been used.
            stored_code = stored.code
        if folder.has_predictions():
            identity["engine version"] = min(stored.engine_version, ENGINE_VERSION)
            _refuse_differences(folder, stored.identity, identity, stored_code, code)
        elif stored.identity != identity:
            folder.clear_splits()
            configurations = []
        searched = [
            c.params for c in configurations if c.params in trained and not (c.baseline or c.blend or c.is_variant)
        ]
        if not stored.fixed_comparison and any(sweep.space.branch_of(params) is None for params in searched):
            is_fixed_comparison = False  # Narrowing a search to its winner does not undo the search.
        code = stored_code | code
        sweep_id = stored.id if stored.identity == identity else sweep_id
        folder.upgrade_records()
        folder.write_configurations(configurations)
    else:
        folder.clear_splits()

    spec, dataset = sweep.spec, inputs.dataset
    tracking = spec.tracking.model_copy(update={"uri": without_credentials(spec.tracking.uri)})
    folder.write_data(dataset)
    folder.write_manifest(
        Manifest(
            id=sweep_id,
            spec=spec.model_copy(update={"tracking": tracking}),
            identity=identity,
            code=code,
            modules_folder=sweep.folder,
            classes=list(dataset.classes),
            positive=inputs.positive,
            encoding=dataset.encoding,
            notes=inputs.notes,
            role_sizes=inputs.role_sizes,
            epoch_rows=inputs.problem({}).epoch_rows,
            trials=sweep.trials + len(sweep.extra_baselines),
            fixed_comparison=is_fixed_comparison,
            versions=installed_versions(),
            sites=inputs.sites,
            text_labels=dataset.text_labels,
            positive_guessed=is_positive_guessed(spec, dataset),
        )
    )


def code_digests(import_paths: list[str]) -> dict[str, str]:
    digests = {}
    for module in {path.partition(":")[0] for path in import_paths} - {"__main__"}:
        try:
            digests[module] = _digest(inspect.getsource(sys.modules[module]).encode())
        except (OSError, TypeError, KeyError):  # Compiled, or made at run time.
            continue
    return digests


def _identity(inputs: Inputs) -> dict[str, Any]:
    spec, dataset = inputs.spec, inputs.dataset
    split = spec.split.model_dump(exclude={"test"} if spec.split.test_where else None, exclude_none=True)
    return {
        "data rows": len(dataset),
        **{f"data {part}": digest for part, digest in dataset.fingerprint().items()},
        "data.pca": spec.data.pca,
        "data.oversample": spec.data.oversample,
        **{f"split.{key}": value for key, value in split.items()},
        "held-out rows": _digest(inputs.splitter.held_out.tobytes()),
        **({"sites": _digest(sites_of(dataset, spec.split.by)[1].tobytes())} if spec.split.by else {}),
        "task": spec.task,
        "engine version": ENGINE_VERSION,
    }


def _refuse_differences(
    folder: SweepFolder,
    stored: dict[str, Any],
    current: dict[str, Any],
    stored_code: dict[str, str],
    code: dict[str, str],
) -> None:
    differences = [
        f"{key} (was {stored.get(key)}, now {current.get(key)})"
        for key in stored | current
        if current.get(key) != stored.get(key)
    ]
    differences += [f"the module {name}" for name, digest in stored_code.items() if code.get(name, digest) != digest]
    if differences:
        raise InputError(
            f"{folder.path} holds results that this sweep cannot be joined to. What differs: "
            f"{'; '.join(differences)}. Give it another name ({option('name', '--set name=...')}), or undo the change."
        )


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
