"""A single NumPy array: labels, a structured array, or features without labels."""

import io
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import on_disk
from fedskew.data.adapters.arrays import ArrayTable, labelled
from fedskew.data.arguments import are_features
from fedskew.io.formats.base import Content, Files, Format


def refuse_pickles(dtype: np.dtype[Any]) -> None:
    """Fail on an array of objects."""
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which fedskew never loads")


def read_header(file: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    """The shape and the type of the array in an open .npy file."""
    first = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(
        file
    )
    return shape, dtype


def npy_content(array: Array) -> bytes:
    """The bytes of an array's .npy file."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def _read(files: Files) -> Content:
    path = files.paths[0]
    if len(files.paths) > 1:
        raise FedSkewError(
            f"{path.parent} holds several .npy files. Give the one with the labels, or put x and y in one "
            ".npz."
        )
    with reading(path, "a NumPy array"), on_disk(path).open("rb") as file:
        refuse_pickles(read_header(file)[1])
        array = np.lib.format.open_memmap(on_disk(path), "r")
    if not array.ndim:
        raise FedSkewError(f"{path} holds a single value, not rows.")
    if array.dtype.names:
        return Content(ArrayTable({name: array[name] for name in array.dtype.names}))
    return Content(labelled(array, None) if are_features(array) else labelled(None, array))


FORMAT = Format("npy", ".npy", r"\.npy", 4, _read)
