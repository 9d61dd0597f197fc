"""Draw the pictures of the docs with fedskew: python docs/pictures.py path/to/mnist"""

import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import fedskew as fs

DOCS = Path(__file__).resolve().parent
mnist = fs.read(sys.argv[1])
x, y = mnist.x, mnist.y


def samples(labels=y, scheme=fs.IID(stratified=True), show=None, **slots):  # noqa: B008 - frozen
    return fs.plot_samples(fs.partition(labels, scheme, clients=4, x=x, **slots).bind(x, labels), labels=show)


def two_sets(kind):
    (x_train, y_train), (x_test, y_test) = fs.shift_split(
        x, y, kind, strength=1 if kind != "concept" else 0.5
    )
    labels = np.concatenate([y_train, y_test])
    sides = np.repeat(["1: train", "2: test"], [len(y_train), len(y_test)])
    return fs.partition(labels, fs.Natural(sides)).bind(np.concatenate([x_train, x_test]), labels)


splits = {
    "IID()": fs.partition(y, clients=10),
    "LabelGroups('odd-even')": fs.partition(y, fs.LabelGroups(), clients=10),
    "Shards(2)": fs.partition(y, fs.Shards(2), clients=10),
    "Dirichlet(0.3)": fs.partition(y, fs.Dirichlet(0.3), clients=10),
    "Dirichlet(0.3), sizes=Equal()": fs.partition(y, fs.Dirichlet(0.3), clients=10, sizes=fs.Equal()),
    "IID(), sizes=LogNormal(0.5)": fs.partition(y, clients=10, sizes=fs.LogNormal(0.5)),
}
pictures = {
    "splits": fs.plot_compare(splits),
    "label-skew": fs.plot_heatmap(splits["Dirichlet(0.3)"]),
    "quantity-skew": fs.plot_bars(fs.partition(y, clients=20, sizes=fs.LogNormal(1))),
    "feature-skew": samples(shifts=[fs.Rotate([0, 15, 30, 45]), fs.Noise(60)]),
    "same-label": samples(np.where(y % 2, "odd", "even"), within=fs.Subclasses(y, alpha=0.02)),
    "same-features": samples(shifts=[fs.SwapLabels([(3, 8)])], show=[3, 8]),
    "covariate": fs.plot_samples(two_sets("covariate")),
    "prior": fs.plot_heatmap(two_sets("prior"), shares=True, title=""),
    "concept": fs.plot_samples(two_sets("concept"), labels=[3, 7]),
    "concept-features": fs.plot_samples(two_sets("concept-features"), labels=[1, 7]),
}
pictures["prior"].set_size_inches(5, 3.4)
for name, figure in pictures.items():
    figure.savefig(DOCS / "img" / f"{name}.png", dpi=90)

# These recipes draw their own pictures.
with TemporaryDirectory() as scratch, chdir(scratch):
    runpy.run_path(DOCS.parent / "tests" / "doc_examples.py")["run_page"](DOCS / "experiments.md")
    for picture in Path().glob("*.png"):
        shutil.copy(picture, DOCS / "img")
