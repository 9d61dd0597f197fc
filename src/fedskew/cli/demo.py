"""fedskew demo."""

from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from fedskew.cli import source as options
from fedskew.cli.summary import say, say_table
from fedskew.core.files import check_target
from fedskew.core.text import joined
from fedskew.diagnosis.diagnose import diagnose
from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.report import save_report
from fedskew.diagnosis.survey.survey import Survey, summarize
from fedskew.metrics.measure import measure
from fedskew.metrics.plots import plot_compare, plot_heatmap, plot_samples
from fedskew.splitting.partition import partition
from fedskew.splitting.schemes.dirichlet import Dirichlet
from fedskew.splitting.schemes.few_labels import ClassesPerClient, LabelGroups, Shards
from fedskew.splitting.schemes.mixes import IID
from fedskew.splitting.schemes.sizes import LogNormal
from fedskew.splitting.schemes.strata import Subclasses
from fedskew.splitting.shifts.images import Rotate
from fedskew.splitting.shifts.labels import SwapLabels
from fedskew.splitting.views import Federation

_FEATURES, _LOOKS, _CONCEPT = "feature-skew", "same-label-different-features", "same-features-different-label"
_PLOTS = ("splits", "heatmap", _FEATURES, _LOOKS, _CONCEPT)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the plots and the report go.")] = Path(
        "fedskew-demo"
    ),
    force: options.Force = False,
) -> None:
    """Build, measure and diagnose all five kinds on scikit-learn's digits, and run a survey, offline.

    \b
    Example:
      fedskew demo --out demo
    """
    from sklearn.datasets import load_digits

    from fedskew.metrics.drawings import save

    files = [check_target(out / name, force) for name in (*(f"{plot}.png" for plot in _PLOTS), "report.html")]
    digits = load_digits()
    x, y = digits.images, digits.target
    say(f"Splitting {len(y):,} handwritten digits over 10 clients.")
    say()
    splits = {
        "IID": partition(y, IID(), clients=10),
        "odd-even groups": partition(y, LabelGroups("odd-even"), clients=10),
        "2 shards each": partition(y, Shards(2), clients=10),
        "Dirichlet, alpha 0.3": partition(y, Dirichlet(0.3), clients=10),
        "3 classes each": partition(y, ClassesPerClient(3), clients=10),
        "log-normal sizes": partition(y, IID(), clients=10, sizes=LogNormal(1.0)),
    }
    rows = [
        [
            name,
            f"{m.hellinger:.2f}",
            f"{m.baseline.hellinger:.2f}",
            f"{m.labels_per_client:.1f}",
            f"{p.sizes.min()} to {p.sizes.max()}",
        ]
        for name, p in splits.items()
        for m in [measure(p)]
    ]
    say_table(["split", "Hellinger", "if IID", "labels a client", "rows a client"], rows)

    say()
    say("Building each of the five kinds over 4 clients, and diagnosing it blind.")
    say()

    def build(labels: Any = y, scheme: Any = IID(stratified=True), **slots: Any) -> Any:  # noqa: B008 - frozen
        return partition(labels, scheme, clients=4, **slots).bind(x, labels)

    kinds = {
        _FEATURES: build(shifts=[Rotate([0, 90, 180, 270])]),
        "label-skew": build(scheme=Dirichlet(0.3, "per-client")),
        _LOOKS: build(np.where(y % 2, "odd", "even"), within=Subclasses(y, alpha=0.02)),
        _CONCEPT: build(shifts=[SwapLabels([(3, 8)])]),
        "quantity-skew": build(scheme=IID(), sizes=[0.05, 0.15, 0.3, 0.5]),
    }
    found = {kind: diagnose(fed, progress=False) for kind, fed in kinds.items()}
    say_table(
        ["built", "diagnosed"], ([kind, ", ".join(sorted(d.kinds))] for kind, d in found.items()), (0, 1)
    )
    say(
        "Where labels keep their shares and only their look changes, two definitions fit, and both are named."
    )

    say()
    say("Surveying the clients that swap labels, as if each were a site that keeps its rows.")
    say()
    _survey(kinds[_CONCEPT], found[_CONCEPT])

    figures = [
        plot_compare(splits),
        plot_heatmap(splits["Dirichlet, alpha 0.3"]),
        plot_samples(
            kinds[_FEATURES], title="Feature skew: each client's digits are turned by its own angle"
        ),
        plot_samples(
            kinds[_LOOKS], title="Same label, different features: other digits stand for odd and even"
        ),
        plot_samples(
            kinds[_CONCEPT], labels=[3, 8], title="Same features, different label: two clients swap 3 and 8"
        ),
    ]
    for figure, file in zip(figures, files, strict=False):
        save(figure, file, force)
    save_report(
        found[_CONCEPT], files[-1], title="digits, with 3 and 8 swapped at two clients", overwrite=force
    )
    say()
    say(f"Wrote {len(figures)} plots and report.html to {out}.")


def _survey(fed: Federation, pooled: Diagnosis) -> None:
    survey = Survey()
    while not survey.done:
        survey = survey.receive(summarize(survey.request, *fed[k], client=k) for k in fed)
    rows = (
        [name, ", ".join(sorted(each.causes)), "; ".join(map(joined, each.swaps)), each.advice]
        for name, each in {"pooled rows": pooled, "three rounds of sums": survey.result}.items()
    )
    say_table(["from", "cause", "labels that trade places", "advice"], rows, range(4))
