"""PFLlib's layout: train/K.npz and test/K.npz with a pickled {"x", "y"} each, and config.json."""

import json
import pickle
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.occupied import Occupied
from fedskew.core.text import listed, plural
from fedskew.core.types import Array
from fedskew.core.wording import either, option
from fedskew.data.cells import decoded
from fedskew.data.data import Data
from fedskew.data.schema import Column
from fedskew.data.sparse import is_sparse
from fedskew.formats.base import RANK, Layout, Writer, need_classes
from fedskew.numerics.resize import channels_last, resized
from fedskew.partitions.state import State

CONFIG, COUNTS_KEY = "config.json", "Size of samples for labels in clients"
# PFLlib picks its CNN by a word in the data set's name, and drops a last batch that is not full.
_NAME_FOR = {(1, 28, 28): "'MNIST'", (3, 32, 32): "'Cifar10'", (3, 64, 64): "none of the names that it knows"}
_BATCH = 10
_IMAGES_AT_ONCE = 256


def _prepare(state: State, data: Data, layout: Layout) -> Layout:
    need_classes(state, "PFLlib")
    if "test" not in state.parts:
        raise FedSkewError(f"PFLlib needs a test part at every client. Split with {option('test', 0.25)}.")
    train, test = state.only("train").sizes, state.only("test").sizes
    if empty := int((np.minimum(train, test) == 0).sum()):
        raise FedSkewError(
            f"PFLlib fails on an empty part, which {plural(empty, 'client')} would have. Split with "
            f"{option('min_train', _BATCH)}."
        )
    if small := int((train < _BATCH).sum()):
        data.notes.warn(
            f"PFLlib drops an incomplete batch, so {plural(small, 'client')} with fewer than {_BATCH} "
            f"training rows would not train. Split with {option('min_train', _BATCH)}."
        )
    if state.unseen is not None and state.unseen.any():
        data.notes.warn(
            "PFLlib trains on every client, also on the unseen ones. Export the seen ones alone, with "
            + either("part.select(part.seen).", "--select seen.")
        )
    features, run = data.features("PFLlib"), f"-nc {state.clients} -ncl {len(state.target.values)}"
    if len(features) == 1 and features[0].kind == "image":
        layout = _for_images(data, features[0], layout)
        shape = " x ".join(map(str, layout.shape or ()))
        if layout.shape in _NAME_FOR:
            run += f", and with {_NAME_FOR[layout.shape]} in the folder's name"
        else:
            data.notes.warn(
                f"PFLlib's CNN takes images of 1 x 28 x 28, 3 x 32 x 32 or 3 x 64 x 64, and these are "
                f"{shape}. To convert them, give {either('shape=(3, 32, 32)', '--shape 3,32,32')}."
            )
    elif layout.shape is not None:
        raise FedSkewError(f"{option('shape')} converts images, and these features are none.")
    elif odd := [column.name for column in features if column.kind not in ("number", "vector")]:
        raise FedSkewError(
            f"PFLlib takes images or numbers, and {listed(odd)} are neither. Encode them as numbers, or "
            f"leave them out with {option('ignore')}."
        )
    data.notes.tell(f"Run PFLlib with {run}.")
    return replace(layout, features=features)


def _for_images(data: Data, column: Column, layout: Layout) -> Layout:
    """The layout with the images' shape, and the values that become -1 and 1."""

    def images(rows: slice) -> Array:
        return np.asarray(decoded(data.take(np.arange(rows.start, rows.stop), [column])[column.name], column))

    first = images(slice(0, 1))[0]
    if first.dtype in (np.uint8, np.uint16):
        low, high = 0.0, float(np.iinfo(first.dtype).max)
    else:
        batches = map(images, chunks(data.rows, _IMAGES_AT_ONCE))
        flat = (np.concatenate([image.ravel() for image in batch]) for batch in batches)
        ends = np.array([(values.min(), values.max()) for values in flat], float)
        low, high = ends.min(), ends.max()
        usual = ((0.0, 1.0), (-1.0, 1.0), *[(0.0, 255.0)] * bool(high > 127))
        low, high = next((pair for pair in usual if pair[0] <= low and high <= pair[1]), (low, high))
        data.notes.tell(f"Scaled the images' values from {low:g} to {high:g} into -1 to 1.")
    height, width, channels = channels_last(first).shape
    own = {"shape": (channels, height, width), "converts": False} if layout.shape is None else {}
    return replace(layout, black_white=(low, high if high > low else low + 1), **own)  # type: ignore[arg-type]


def _pixels(images: Array, layout: Layout) -> Array:
    """A batch, channels first, from -1 to 1."""
    assert layout.shape is not None
    assert layout.black_white is not None
    (low, high), (channels, height, width) = layout.black_white, layout.shape

    def fitted(image: Array) -> Array:
        image = channels_last(image)
        if image.shape != (height, width, channels) and not layout.converts:
            raise FedSkewError(
                "PFLlib needs images of one size, and these differ. To convert them, give "
                + either("shape=(3, 32, 32).", "--shape 3,32,32.")
            )
        return np.moveaxis(resized(image, np.empty((height, width, channels), image.dtype)), 2, 0)

    return (np.array(list(map(fitted, images)), np.float32) - low) / np.float32((high - low) / 2) - 1


def _x(table: Any, layout: Layout) -> Array:
    if layout.black_white is not None:
        (column,) = layout.features
        return _pixels(decoded(table[column.name], column), layout)
    blocks = [
        decoded(table[c.name], c) if c.is_array else c.typed(table[c.name]).cast(pa.float64()).to_numpy()
        for c in layout.features
    ]
    if any(not is_sparse(block) and block.dtype == object for block in blocks):
        raise FedSkewError("PFLlib needs vectors of one length, and these differ or are missing.")
    return np.column_stack([block.toarray() if is_sparse(block) else block for block in blocks])


class _Call:
    """Is pickled as a call. NumPy 2's own pickles name modules that PFLlib's NumPy 1 may lack."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._call


def _write(path: Path, client: str, tables: Iterable[Any], layout: Layout) -> None:
    batches = [table[rows] for table in tables for rows in chunks(len(table), _IMAGES_AT_ONCE)]
    x = np.concatenate([_x(batch, layout).astype(np.float32) for batch in batches] or [np.empty(0, "f4")])
    if not np.isfinite(x).all():
        raise FedSkewError("PFLlib cannot train on gaps or infinite values. Fill those, or drop their rows.")
    y = np.concatenate([np.empty(0, np.int64), *(batch[RANK].to_numpy() for batch in batches)])
    content = {
        name: _Call(np.ndarray, a.shape, a.dtype.str, bytearray(a.tobytes()))
        for name, a in (("x", x), ("y", y))
    }
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("data.npy", "w", force_zip64=True) as file,
    ):
        np.lib.format.write_array_header_1_0(file, {"descr": "|O", "fortran_order": False, "shape": ()})
        pickle.dump(_Call(np.array, content), file, protocol=4)


def _config(state: State) -> dict[str, bytes]:
    cells: Occupied = state.count(state.shifted_codes())
    pairs = np.split(np.column_stack([cells.column, cells.rows]), cells.starts[1:-1])
    config = {
        "num_clients": state.clients,
        "num_classes": cells.shape[1],
        "non_iid": None,
        "balance": bool(np.ptp(state.sizes) <= 1),
        "partition": "fedskew",
        COUNTS_KEY: [each.tolist() for each in pairs],
        "alpha": None,
        "batch_size": _BATCH,
    }
    return {CONFIG: json.dumps(config).encode()}


WRITER = Writer(
    _write, "{part}/{number}.npz", numbered=True, as_stored=True, prepare=_prepare, side_files=_config
)
