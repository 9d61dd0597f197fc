"""Build, measure and diagnose non-IID data for federated learning."""

from fedskew.core.errors import FedSkewError, FedSkewWarning
from fedskew.core.version import __version__
from fedskew.data.source import Source
from fedskew.entry.diagnose import diagnose, diagnose_shift
from fedskew.entry.partition import load, partition
from fedskew.entry.read import read
from fedskew.entry.shift_split import shift_split
from fedskew.entry.survey import Request, Summary, Survey, summarize
from fedskew.entry.synthetic import synthetic
from fedskew.exports.entry import export
from fedskew.federation.views import Federation, Partition
from fedskew.metrics.measure import Measures, measure
from fedskew.partitions.recipe import Recipe
from fedskew.report.diagnosis import Diagnosis
from fedskew.report.page import save_report
from fedskew.report.plots import plot_bars, plot_compare, plot_heatmap, plot_samples
from fedskew.schemes.base import Scheme
from fedskew.schemes.classes_per_client import ClassesPerClient
from fedskew.schemes.dirichlet import Dirichlet
from fedskew.schemes.iid import IID
from fedskew.schemes.label_groups import LabelGroups
from fedskew.schemes.long_tail import LongTail
from fedskew.schemes.natural import Natural
from fedskew.schemes.nested import Nested
from fedskew.schemes.shards import Shards
from fedskew.schemes.sizes import DirichletSizes, Equal, LogNormal, PowerLaw, SizeLaw
from fedskew.schemes.sorted import Sorted
from fedskew.schemes.strata import Bins, Clusters, RarestLabel
from fedskew.schemes.subclasses import Subclasses
from fedskew.schemes.weights import Weights
from fedskew.shifts.base import Batch, Setting, Shift
from fedskew.shifts.drift import Drift
from fedskew.shifts.features import Noise, Rescale
from fedskew.shifts.images import Blur, Color, Rotate
from fedskew.shifts.labels import LabelNoise, PermuteLabels, SwapLabels

__all__ = [
    "IID",
    "Batch",
    "Bins",
    "Blur",
    "ClassesPerClient",
    "Clusters",
    "Color",
    "Diagnosis",
    "Dirichlet",
    "DirichletSizes",
    "Drift",
    "Equal",
    "FedSkewError",
    "FedSkewWarning",
    "Federation",
    "LabelGroups",
    "LabelNoise",
    "LogNormal",
    "LongTail",
    "Measures",
    "Natural",
    "Nested",
    "Noise",
    "Partition",
    "PermuteLabels",
    "PowerLaw",
    "RarestLabel",
    "Recipe",
    "Request",
    "Rescale",
    "Rotate",
    "Scheme",
    "Setting",
    "Shards",
    "Shift",
    "SizeLaw",
    "Sorted",
    "Source",
    "Subclasses",
    "Summary",
    "Survey",
    "SwapLabels",
    "Weights",
    "__version__",
    "diagnose",
    "diagnose_shift",
    "export",
    "load",
    "measure",
    "partition",
    "plot_bars",
    "plot_compare",
    "plot_heatmap",
    "plot_samples",
    "read",
    "save_report",
    "shift_split",
    "summarize",
    "synthetic",
]
