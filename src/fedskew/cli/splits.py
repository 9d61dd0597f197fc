"""Open a split on the command line, with its source: a saved one, or one made elsewhere."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedskew.cli.source import SourceFlags
from fedskew.cli.spec import parse_clients
from fedskew.core.arrays import group, pieces
from fedskew.core.encode import encode
from fedskew.core.errors import FedSkewError
from fedskew.core.part_names import PARTS
from fedskew.data.data import Data
from fedskew.entry.partition import load
from fedskew.federation.views import Partition, state_of
from fedskew.partitions.indices import read_indices


def open_split(path: Path, source: str | None, flags: SourceFlags) -> tuple[Partition, Data | None]:
    """A .npz split, or a plain .json one, which takes its labels from the source."""
    data = None if source is None else flags.open(source)
    if path.suffix.lower() == ".json":
        return Partition.from_indices(read_indices(path), data), data
    state = state_of(part := load(path))
    if source and data and state.schema.version_1 and data.rows != len(state.owner):
        from fedskew.formats.parts import BY_PATH

        with suppress(FedSkewError):
            if (pooled := flags.open(source, BY_PATH)).rows == len(state.owner):
                pooled.notes.warn(
                    "This split was saved when all parts of a source were pooled, so they are read that way."
                )
                data = pooled
    return part, data


def own_clients(data: Data, name: object) -> Partition:
    """The clients of a source that has a file or an entry for each."""
    if data.origin.clients is None:
        raise FedSkewError(f"{name} is not a split, and does not have a file for each client.")
    ids = encode(data.origin.clients(), "clients")
    rows = dict(zip(ids.values.tolist(), pieces(group(ids.codes), ids.totals), strict=True))
    if data.origin.part_of_rows is None:
        return Partition.from_indices(rows, data)
    part = data.origin.part_of_rows()
    parted = {key: {name: some[part[some] == name] for name in PARTS} for key, some in rows.items()}
    state = state_of(Partition.from_indices(parted, data))
    unseen = np.isin(state.client_names.astype(str), list(map(str, data.origin.unseen)))
    return Partition(replace(state, unseen=unseen if unseen.any() else None))


def viewed(part: Partition, select: str | None, number: int | None) -> Partition:
    """The split as --select and --round say."""
    if select == "unseen" and not len(part.unseen):
        raise FedSkewError("This split has no unseen clients. Make one with --unseen.")
    if select is not None:
        part = part.select(getattr(part, select) if select in ("seen", "unseen") else parse_clients(select))
    return part if number is None else part.at(number)
