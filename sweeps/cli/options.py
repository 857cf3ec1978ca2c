"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from typer import Argument, Option
from typer.core import TyperCommand

from uqtrain.errors import InputError

if TYPE_CHECKING:
    from sweeps.api import Rules

Folder = Annotated[Path, Argument(metavar="DIR", help="A sweep's folder, such as runs/quickstart.")]
SweepName = Annotated[str, Argument(metavar="SWEEP", help="A sweep file, or a preset's name.")]
Runs = Annotated[Path, Option(help="The folder of sweeps and of the MLflow store.")]
Data = Annotated[Path | None, Option(help="A table, images or an .npz, in place of the sweep's own data.")]
Changes = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a key, as in seeds=10. Repeatable.")
]
By = Annotated[list[str] | None, Option(metavar="METRIC", help="The objective. Repeat it for a Pareto front.")]
Require = Annotated[
    list[str] | None, Option(metavar="RULE", help="Such as 'usen>=0.8', in place of the sweep's. Repeatable.")
]
Refer = Annotated[
    float | None, Option(metavar="SHARE", help="Miss the fewest errors while referring at most this share, as 0.2.")
]
OperatingPoint = Annotated[
    str | None, Option(metavar="RULE", help="Move the cut to reach 'sensitivity>=0.95' or a specificity, or 'none'.")
]
Score = Annotated[list[str] | None, Option(metavar="NAME", help="Such as margin, in place of the sweep's. Repeatable.")]
Thresholds = Annotated[Literal["auto"] | None, Option(help="Choose among fine thresholds, in place of the sweep's.")]
Sets = Annotated[
    float | None, Option(metavar="SHARE", help="Prediction sets that hold the true class so often, as 0.9.")
]
SetsByClass = Annotated[bool | None, Option("--sets-by-class/--sets-overall", help="Keep that share in each class.")]
Reset = Annotated[bool, Option("--reset", help="Start from the sweep file's rules, and not from saved ones.")]
Config = Annotated[str | None, Option(metavar="ID", help="An id or label. By default, the chosen one.")]
Seed = Annotated[int | None, Option(help="Which seed's model. By default seed 0, or with folds the final model.")]
MaxRisk = Annotated[
    float | None, Option(help="Certify a threshold at which at most this share of certain rows is wrong.")
]
RuleOut = Annotated[
    str | None, Option(metavar="RULE", help="Clear low risks, for 'sensitivity>=0.95' or 'npv>=0.99', or 'none'.")
]
RuleIn = Annotated[
    str | None,
    Option(metavar="RULE", help="Call high risks positive, for 'specificity>=0.9' or 'ppv>=0.8', or 'none'."),
]
Guarantee = Annotated[bool | None, Option(help="Make those limits hold for new patients, with --confidence.")]
Confidence = Annotated[float | None, Option(help="Of --guarantee and --max-risk. By default, 0.95.")]
Group = Annotated[
    str | None, Option(metavar="COLUMN", help="Of patients, or 'none'. By default, one named group or patient.")
]
Column = Annotated[
    list[str] | None, Option(metavar="OURS=YOURS", help="A column's other name, as label=y_true. Repeatable.")
]
Json = Annotated[bool, Option("--json", help="Print JSON and nothing else.")]
Csv = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Weights = Annotated[Path | None, Option(help="A local file of the backbone's weights.")]

RUNS = Path("runs")


class Command(TyperCommand):
    """It refuses a second value for an option that takes one, where the first would be dropped in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given = self.make_parser(ctx).parse_args(list(args))[2]
        for each in given:
            if given.count(each) > 1 and not (each.multiple or getattr(each, "is_flag", False)):
                cure = " For two limits, use --rule-out and --rule-in." if each.name == "operating_point" else ""
                raise InputError(f"{each.opts[0]} is given more than once, and takes one value.{cure}")
        return super().parse_args(ctx, args)


def rules_among(options: dict[str, Any]) -> "Rules":
    """Those of a command's options that change the rules of the choice."""
    from sweeps.api import Rules

    return cast("Rules", {name: options[name] for name in Rules.__optional_keys__})


def column_names(entries: list[str] | None) -> dict[str, str]:
    """Return the file's name for each column that `--column` names."""
    for entry in entries or ():
        if "=" not in entry:
            raise InputError(f"--column needs our name and yours, such as label=y_true, not {entry!r}.")
    return dict(entry.split("=", 1) for entry in entries or ())
