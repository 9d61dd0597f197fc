"""PFLlib's layout: train/K.npz and test/K.npz with a pickled {"x", "y"} each, and config.json."""

import json
import pickle
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from fedskew.core.arrays import Array, chunks
from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, listed, option, plural
from fedskew.data.cells import is_sparse, to_arrow
from fedskew.data.columns import decoded
from fedskew.data.data import Data
from fedskew.data.images import IMAGES_AT_ONCE, channels_last, resized
from fedskew.data.schema import Column
from fedskew.io.formats.base import RANK, ExportPlan, Writer, cannot_hold, need_classes
from fedskew.splitting.state import State

CONFIG, COUNTS_KEY = "config.json", "Size of samples for labels in clients"
# PFLlib picks its networks by a word in the data set's name: its CNN for these shapes, and its MLR and DNN
# for these widths. With one of the last words, it reads the rows as text.
_NO_WORD = "none of the names that it knows"
_NAME_FOR_SHAPE = {(1, 28, 28): "'MNIST'", (3, 32, 32): "'Cifar10'", (3, 64, 64): _NO_WORD}
_NAME_FOR_WIDTH = {784: "'MNIST'", 3072: "'Cifar10'", 60: _NO_WORD}
_TEXT_WORDS = ("News", "Shakespeare")
# It drops a last batch that is not full.
_BATCH = 10
_WHITE = {np.dtype(np.uint8): 255, np.dtype(np.uint16): 65535}


@dataclass(frozen=True)
class _Images:
    """A column of images, and the values that become -1 and 1, unless an image's type says so."""

    column: Column
    shape: tuple[int, ...]
    low: float
    high: float


def _check_split(state: State, data: Data) -> None:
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


def _prepare(state: State, data: Data, plan: ExportPlan) -> ExportPlan:
    _check_split(state, data)
    features = data.features("PFLlib")
    if len(features) == 1 and features[0].kind == "image":
        plan = replace(plan, own=_images(data, features[0], plan.shape))
        advice = _advice_for_images(plan.own.shape, data)
    elif plan.shape is not None:
        raise FedSkewError(f"{option('shape')} converts images, and these features are none.")
    elif odd := [column.name for column in features if column.kind not in ("number", "vector")]:
        raise FedSkewError(
            f"PFLlib takes images or numbers, and {listed(odd)} are neither. Encode them as numbers, or "
            f"leave them out with {option('ignore')}."
        )
    else:
        plan = replace(plan, own=features)
        first = {name: to_arrow(cells) for name, cells in data.take(np.arange(1), features).items()}
        advice = _advice_for_rows(_x(first, plan).shape[1])
    if words := [word for word in _TEXT_WORDS if word in plan.folder_name]:
        data.notes.warn(
            f"PFLlib reads a folder with {listed(words)} in its name as text, and would fail on these rows "
            f"or round them. Rename {plan.folder_name}."
        )
    data.notes.tell(f"Run PFLlib with -nc {state.clients} -ncl {len(state.target.values)}{advice}.")
    return plan


def _advice_for_images(shape: tuple[int, ...], data: Data) -> str:
    if shape in _NAME_FOR_SHAPE:
        return f", and with {_NAME_FOR_SHAPE[shape]} in the folder's name"
    near = min(_NAME_FOR_SHAPE, key=lambda known: abs(known[1] - shape[1]))
    flag = either(f"shape={near}", f"--shape {','.join(map(str, near))}")
    data.notes.warn(
        f"PFLlib's CNN takes images of 1 x 28 x 28, 3 x 32 x 32 or 3 x 64 x 64, and these are "
        f"{' x '.join(map(str, shape))}. To convert them, give {flag}."
    )
    return ""


def _advice_for_rows(width: int) -> str:
    if width in _NAME_FOR_WIDTH:
        return f" -m MLR or -m DNN, and with {_NAME_FOR_WIDTH[width]} in the folder's name"
    return (
        f". Its models MLR and DNN take 60 inputs, and would fail on these rows of {width:,}: change that 60 "
        f"to {width} in its system/main.py"
    )


def _images(data: Data, column: Column, shape: tuple[int, ...] | None) -> _Images:
    def images(rows: slice) -> Array:
        return np.asarray(decoded(data.take(np.arange(rows.start, rows.stop), [column])[column.name], column))

    first = images(slice(0, 1))[0]
    low, high = 0.0, 255.0
    if first.dtype not in _WHITE:
        batches = map(images, chunks(data.rows, IMAGES_AT_ONCE))
        flat = (np.concatenate([image.ravel() for image in batch]) for batch in batches)
        ends = np.array([(values.min(), values.max()) for values in flat], float)
        low, high = ends.min(), ends.max()
        usual = [(0.0, 255.0)] if high > 127 else [(0.0, 1.0), (-1.0, 1.0)]
        low, high = next((pair for pair in usual if pair[0] <= low and high <= pair[1]), (low, high))
        data.notes.tell(f"Scaled the images' values from {low:g} to {high:g} into -1 to 1.")
    height, width, channels = channels_last(first).shape
    return _Images(column, shape or (channels, height, width), low, high if high > low else low + 1)


def _pixels(image: Array, images: _Images, converts: bool) -> Array:
    """An image, channels first, from -1 to 1."""
    (channels, height, width), image = images.shape, channels_last(image)
    low, high = (0, _WHITE[image.dtype]) if image.dtype in _WHITE else (images.low, images.high)
    if image.shape != (height, width, channels):
        if not converts:
            raise FedSkewError(
                "PFLlib needs images of one size, and these differ. To convert them, give "
                + either("shape=(3, 32, 32).", "--shape 3,32,32.")
            )
        # Resizing overshoots at edges.
        image = resized(image, np.empty((height, width, channels), image.dtype)).clip(
            image.min(), image.max()
        )
    return (np.moveaxis(image, 2, 0).astype(np.float32) - low) / np.float32((high - low) / 2) - 1


def _x(table: Any, plan: ExportPlan) -> Array:
    if isinstance(own := plan.own, _Images):
        images = decoded(table[own.column.name], own.column)
        if any(image is None for image in images):
            raise FedSkewError("PFLlib cannot train on missing images. Drop those rows.")
        return np.array([_pixels(image, own, plan.shape is not None) for image in images])
    blocks = [
        decoded(table[c.name], c) if c.is_array else c.typed(table[c.name]).cast(pa.float64()).to_numpy()
        for c in own
    ]
    for column, block in zip(own, blocks, strict=True):
        if block.dtype == object:
            raise cannot_hold("PFLlib", column.name, "whose cells differ in shape or are missing")
    return np.column_stack([block.toarray() if is_sparse(block) else block for block in blocks])


class _Call:
    """Is pickled as a call. NumPy 2's own pickles name modules that PFLlib's NumPy 1 may lack."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        self._call = function, arguments

    def __reduce__(self) -> tuple[Any, tuple[Any, ...]]:
        return self._call


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    batches = [table[rows] for table in tables for rows in chunks(len(table), IMAGES_AT_ONCE)]
    x = np.concatenate([_x(batch, plan).astype(np.float32) for batch in batches] or [np.empty(0, "f4")])
    if not np.isfinite(x).all():
        raise FedSkewError(
            "PFLlib cannot train on missing or infinite values. Fill them, or drop their rows."
        )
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


def _config(state: State, data: Data) -> dict[str, bytes]:
    cells = state.count(state.shifted_codes())
    config = {
        "num_clients": state.clients,
        "num_classes": cells.shape[1],
        "non_iid": None,
        "balance": bool(np.ptp(state.sizes) <= 1),
        "partition": "fedskew",
        COUNTS_KEY: cells.pairs(),
        "alpha": None,
        "batch_size": _BATCH,
    }
    return {CONFIG: json.dumps(config).encode()}


WRITER = Writer(
    _write,
    "{part}/{number}.npz",
    numbered=True,
    as_stored=True,
    read_as="",
    converts=True,
    prepare=_prepare,
    side_files=_config,
)
