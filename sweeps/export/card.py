"""The model card."""

from sweeps.export.retraining import SAME_WITHIN
from sweeps.report.choice_tables import HEADLINE
from sweeps.report.formats import Table, markdown_text
from sweeps.selection.risk import Certificate
from sweeps.store.state import SweepState
from uqtrain.data.splits import Role
from uqtrain.fitting import Outcome
from uqtrain.metrics import METRICS, evaluate
from uqtrain.model import Model

__all__ = ["model_card"]


def model_card(
    sweep: SweepState, model: Model, outcome: Outcome, difference: float, certificate: Certificate | None
) -> str:
    def figures(role: Role) -> dict[str, float]:
        rows = outcome.roles == role
        probabilities = outcome.outputs[rows].probabilities
        labels, positive = sweep.labels[outcome.rows[rows]], sweep.manifest.positive
        return evaluate(probabilities, labels, model.threshold, positive=positive, entropy=model.entropy)

    validation, test = figures(Role.VALIDATION), figures(Role.TEST)
    rows = [{"metric": METRICS[m].title, "validation": validation[m], "test": test[m]} for m in HEADLINE]
    facts = [
        f"Configuration {model.origin['config_id']}, seed {model.seed}: "
        + ", ".join(f"{name} {value}" for name, value in model.params.items()),
        f"Classes: {', '.join(model.classes)}"
        + (f" (positive: {model.classes[sweep.manifest.positive]})" if len(model.classes) == 2 else ""),
        f"A row is uncertain if its entropy ({model.entropy}) is at least {model.threshold:g}",
        f"Data: {len(sweep.labels):,} rows, fingerprint {sweep.manifest.fingerprint}",
    ]
    if "backbone" in model.encoding:
        facts.append(f"Backbone: {model.encoding['backbone']}, SHA-256 {model.encoding['weights_sha256']}")
    limits = [*sweep.manifest.notes, *([str(certificate)] if certificate else [])]
    if not model.origin["meets_requirements"]:
        limits.append("This configuration does not meet the requirements that it was chosen by.")
    if sweep.spec.split.test_per_seed:
        limits.append("These test rows were other seeds' validation rows, so any search has seen them.")
    agreement = "match" if difference <= SAME_WITHIN else "differ from"
    return "\n".join(
        [
            f"# {markdown_text(sweep.spec.name)}\n",
            *(f"- {markdown_text(fact)}." for fact in facts),
            "\n## This model's own figures\n",
            f"They are one seed's, with {test['tu'] + test['fc']:.0f} errors in "
            f"{(outcome.roles == Role.TEST).sum():,} test rows. The sweep's report has the intervals. Its "
            f"probabilities {agreement} those that the sweep stored (by {difference:.1g} at most).\n",
            Table("", "", rows).markdown(),
            "## Use\n",
            '`uqsweep predict FOLDER INPUT --csv FILE`, `uqtrain.Model.load("FOLDER").predict(rows)` or '
            '`mlflow.pyfunc.load_model("FOLDER").predict(rows)`.\n',
            "## Limits\n",
            "- This is research software, not a medical device. The figures hold for cases like the sweep's.",
            *(f"- {markdown_text(limit)}" for limit in limits),
            "",
        ]
    )
