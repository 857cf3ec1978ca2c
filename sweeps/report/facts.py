"""What a report was made from: the data, the splits, the search and the versions."""

from datetime import datetime

from sweeps.report.formats import score_text
from sweeps.report.imported import imported_facts
from sweeps.report.vocabulary import vocabulary_of
from sweeps.selection.choice import Choice
from sweeps.store.state import SweepState
from uqtrain.errors import counted


def moment(when: datetime) -> str:
    local = when.astimezone()
    return f"{local.day} {local:%B %Y, %H:%M %Z}"


def source_and_size(sweep: SweepState) -> str:
    data, rows, groups = sweep.spec.data, len(sweep.labels), len(set(sweep.groups))
    source = "Imported predictions" if sweep.manifest.imported else getattr(data, data.source or "", "arrays")
    return f"{getattr(source, 'name', source)}: {rows:,} rows" + (f" in {groups:,} groups" if groups < rows else "")


def facts(sweep: SweepState, choice: Choice) -> dict[str, str]:
    spec, manifest, split = sweep.spec, sweep.manifest, sweep.manifest.design.describe()
    sources = [block.provenance for config in sweep.configurations for block in sweep.blocks(config)]
    counts = manifest.task.class_sizes(sweep.labels)
    classes = "; ".join(f"{name} ({rows:,})" for name, rows in zip(sweep.classes, counts, strict=True))
    options = spec.data.model_dump(
        exclude_defaults=True, exclude={spec.data.source or "", "weights", "backbone", "folder"}
    )
    backbones = [manifest.encoder.backbone, *(config.params.get("backbone") for config in sweep.trained())]
    scores = ", ".join(map(score_text, choice.criteria.scores))
    thresholds = f"{len(choice.criteria.thresholds or ()) or 'automatic'} thresholds on {scores}"
    found = {
        "Data": source_and_size(sweep),
        vocabulary_of(sweep).classes.capitalize(): classes,
        "Options": "; ".join(f"{key}: {value}" for key, value in (options | {"task": spec.task}).items()),
        "Backbone": ", ".join(filter(None, dict.fromkeys(backbones))),
        "Weights (SHA-256)": manifest.encoder.weights_sha256,
        "Fingerprint": manifest.fingerprint,
        "Split": f"{split[0].upper()}{split[1:]}.",
        "Test rows": "; ".join(f"{key} is {' or '.join(values)}" for key, values in spec.split.test_where.items()),
        "Search": f"{counted(len(sweep.configurations), 'configuration')}, "
        f"{counted(spec.seeds, 'seed')}, {'limits on the risk' if choice.criteria.aims else thresholds}",
        "Training": f"{sum(source.seconds for source in sources):,.0f} worker-seconds on "
        f"{', '.join(sorted({source.device for source in sources}))}, "
        f"ending on {moment(datetime.fromtimestamp(max(source.finished for source in sources)))}",
        "Versions": ", ".join(f"{package} {version}" for package, version in manifest.versions.items()),
    }
    return {name: text for name, text in (found | imported_facts(sweep)).items() if text}
