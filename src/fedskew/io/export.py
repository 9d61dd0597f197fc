"""export(). What it needs beyond NumPy is imported when it is called."""

from collections.abc import Sequence
from typing import Any

from fedskew.core.checks import check_choice, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import check_not_input
from fedskew.core.locations import PathLike, is_path, location, reaching
from fedskew.core.text import option
from fedskew.io.read import read
from fedskew.splitting.matching import matched
from fedskew.splitting.values import as_list
from fedskew.splitting.views import Federation, Partition, binding_of, state_of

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
    """Write each client's rows to files, with its shifts applied.

    Parameters
    ----------
    part : Partition
        The split to write.
    data : str, path, Source, table, dataset, tuple or Federation
        The data that was split: anything that `read` takes or returns, a pair of arrays `(x, y)`, or a
        federation that is bound to it, such as a twin.
    folder : str or path
        The folder to create. It appears only once the export is complete. It may be a URL such as
        `"s3://bucket/clients"`, where the export is complete once it has its `manifest.json`.
    format : str
        One of "parquet", "csv", "npz", "jsonl", "leaf", "imagefolder", "pfllib", "flbench" and "nvflare".
        Only Parquet can hold every type of column.
    overwrite : bool
        Whether to replace an earlier export. A folder that holds anything else, or from which the data
        was read, is never replaced.
    scheduler : str, optional
        The address of a Dask scheduler, to do the work on its cluster. By default it is done on this machine.
        The workers must reach `folder`, in a store or on a shared disk.
    progress : bool, optional
        Whether to show a progress bar. By default it shows only in a terminal.
    round : int, optional
        The round of training to read the rows in, which matters only with a `Drift`. By default it is round
        0, or the round that was chosen with `Partition.at`.
    shape : tuple of int, optional
        Only for "pfllib": the `(channels, height, width)` to convert the images to, after the shifts. With
        it, the source's images may differ in size.

    Raises
    ------
    FedSkewError
        If the data is not what was split, if the format is unknown or cannot hold the data, or if the folder
        may not be replaced.
    ImportError
        If `scheduler` is given and Dask's `distributed` is not installed.

    Warns
    -----
    FedSkewWarning
        If the format's usual reader would lose something, as torchvision does with 16-bit images, or if the
        data names files other than images, which are not exported.

    Notes
    -----
    In "npz" and "leaf", `x` holds only the features, and the other columns are under `columns`. Beside one
    column of images or vectors, `x` is that column alone. "parquet", "csv" and "jsonl" keep every column.

    What a format would lose or change is refused by the column's name:

    - "csv", "npz", "leaf" and "jsonl" refuse raw bytes, and types of other libraries such as pandas' periods.
    - "csv", "npz" and "leaf" refuse images of mixed sizes, and "csv" and "npz" also other nested values.
    - "csv" and "leaf" refuse sparse rows.
    - "jsonl" refuses image files and infinity, and "jsonl" and "leaf" a year past 9999.

    If a shift touches the images, a file with a camera's orientation tag is written anew without it, at every
    client. Otherwise "imagefolder" copies an unchanged file byte for byte.

    Examples
    --------
    >>> import tempfile
    >>> import fedskew as fs
    >>> import os
    >>> digits = fs.read("digits")
    >>> part = fs.partition(digits, clients=2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fs.export(part, digits, f"{folder}/clients", format="npz")
    ...     sorted(os.listdir(f"{folder}/clients"))
    ['client_0', 'client_1', 'manifest.json']
    """
    from fedskew.core.text import progress_bar
    from fedskew.io.export_folder import check_folder
    from fedskew.io.export_run import run_export
    from fedskew.io.formats.registry import WRITERS

    state, form, target = state_of(part).at(round), str(format).lower(), location(folder)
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
    data = read(data) if is_path(data) else data
    data = binding_of(data).data if isinstance(data, Federation) else data
    opened = matched(state, *data if isinstance(data, tuple) and len(data) == 2 else [data], strict=True)
    with reaching(target), progress_bar("Exporting", progress) as advance:
        check_not_input(target, opened.origin.stamps)
        run_export(state, opened, form, shape, target, overwrite, scheduler, advance)
