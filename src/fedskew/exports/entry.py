"""export()."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fedskew.core.checks import check_choice, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import PathLike
from fedskew.core.wording import option
from fedskew.entry.read import read
from fedskew.federation.views import Partition, state_of
from fedskew.partitions.matching import matched
from fedskew.shifts.base import as_list

_LONGEST_SIDE = 4096


def export(
    part: Partition,
    data: Any,
    folder: PathLike,
    format: str = "parquet",
    *,
    overwrite: bool = False,
    scheduler: str | None = None,
    progress: bool | None = None,
    round: int | None = None,
    shape: Sequence[int] | None = None,
) -> None:
    """Write each client's parts to files, with its shifts applied.

    Parameters
    ----------
    part : Partition
        The split.
    data
        What was split: a source's name, what `read` gave, a table, a dataset, or a pair of arrays (x, y).
    folder : str or path
        The folder to make. It appears only once it is complete.
    format : str
        "parquet", "csv", "npz", "jsonl", "leaf", "imagefolder", "pfllib" or "flbench". Only Parquet holds
        every type of column.
    overwrite : bool
        Replace an earlier export. A folder that holds anything else is never replaced.
    scheduler : str, optional
        The address of a Dask cluster to run on.
    progress : bool, optional
        Show a progress bar. By default only in a terminal.
    round : int, optional
        Write the rows as they are in this round of a `Drift`. By default the partition's own, which is 0.
    shape : (channels, height, width), optional
        For "pfllib": convert the images to this shape, after the shifts. They may then differ in size.

    Raises
    ------
    FedSkewError
        If the data is not what was split, the format cannot hold it, or the folder is taken.

    Examples
    --------
    >>> import os, tempfile
    >>> data = fs.read("digits")
    >>> with tempfile.TemporaryDirectory() as scratch:
    ...     fs.export(fs.partition(data, clients=2), data, f"{scratch}/clients", format="npz")
    ...     sorted(os.listdir(f"{scratch}/clients"))
    ['client_0', 'client_1', 'manifest.json']
    """
    from fedskew.core.progress import progress_bar
    from fedskew.core.workers import local_workers
    from fedskew.exports.folder import check_folder
    from fedskew.exports.run import run_export
    from fedskew.formats.registry import WRITERS

    state, form, target = state_of(part).at(round), str(format).lower(), Path(folder)
    check_choice(option("format").rstrip("="), form, sorted(WRITERS))
    check_folder(target, overwrite)
    if shape is not None:
        shape = tuple(check_whole("shape", side) for side in as_list(shape))
        if (
            not WRITERS[form].converts
            or len(shape) != 3
            or shape[0] not in (1, 3)
            or max(shape) > _LONGEST_SIDE
        ):
            raise FedSkewError(
                f"{option('shape')} is for the format pfllib. It is 1 or 3 channels, a height and a width of "
                f"up to {_LONGEST_SIDE:,}, such as 3,32,32."
            )
    if scheduler is None:
        workers = local_workers()
    else:
        from fedskew.integrations.dask import cluster_workers

        workers = cluster_workers(scheduler)
    data = read(data) if isinstance(data, str | os.PathLike) else data
    opened = matched(state, *data if isinstance(data, tuple) and len(data) == 2 else [data], strict=True)
    with progress_bar("Exporting", progress) as advance:
        run_export(state, opened, form, shape, target, overwrite, workers, advance)
