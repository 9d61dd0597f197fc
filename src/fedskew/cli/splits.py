"""Open a split on the command line: a saved one, or one made elsewhere."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedskew.core.arrays import group, pieces
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.partitions.indices import read_indices
from fedskew.partitions.partition import Partition, load

if TYPE_CHECKING:
    from fedskew.io.source import Source


def open_split(path: Path, source: "Source | None", label: str | None) -> Partition:
    """A .npz split, or a plain .json one, which takes its labels from the source."""
    if path.suffix.lower() != ".json":
        return load(path)
    label = label or (source.label if source else None)
    return Partition.from_indices(
        read_indices(path), source.table if source else None, label=label if source else None
    )


def own_clients(source: "Source", label: str | None, name: object) -> Partition:
    """The clients of a source that has a file or an entry for each."""
    if source.client is None:
        raise FedSkewError(f"{name} is not a split, and does not have a file for each client.")
    ids = encode(source.client(), "clients")
    rows = dict(zip(ids.values.tolist(), pieces(group(ids.codes), ids.totals), strict=True))
    return Partition.from_indices(rows, source.table, label=label or source.label)
