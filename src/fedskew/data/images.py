"""Images: held as files, in bytes or Hugging Face's structs; and resized, so that they can be compared."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import ExifTags, Image, ImageOps

from fedskew.core.arrays import Array, Cells, cast_back, chunks, stack
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.data.arrow_types import columns_of, field_names, holds, is_bytes, is_list
from fedskew.data.cells import replaced
from fedskew.data.schema import Column

# What Pillow may take a file for. Some of its other readers start programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")
# In other modes the numbers are no intensities: a palette's are places in a table.
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA")
# Writers hold this many images in memory at a time.
IMAGES_AT_ONCE = 256
IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# torchvision's way: always three channels, and no turn by the camera's orientation tag.
AS_IMAGE_FOLDER = "image-folder"


def _is_file(kind: Any) -> bool:
    return sorted(field_names(kind)) == ["bytes", "path"]


def may_hold_images(kind: Any) -> bool:
    """Whether an Arrow type is one that image files are kept in."""
    return is_bytes(kind) or _is_file(kind)


def image_files(cells: Cells) -> list[bytes | str | None]:
    """Each image's content, or else its path."""
    if not field_names(cells.type):
        return list(cells.to_pylist())
    both = (pc.struct_field(cells, name).to_pylist() for name in ("bytes", "path"))
    return [path if content is None else content for content, path in zip(*both, strict=True)]


def open_image(file: bytes | str) -> Image.Image:
    """An image whose header has been read."""
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)


def _header(file: bytes | str) -> Image.Image | None:
    """`open_image`, or None if this is no image."""
    if isinstance(file, str) and not os.path.isfile(file):
        return None
    try:
        return open_image(file)
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def starts_with_image(cells: Cells) -> bool:
    """Whether the first cell that is not missing is an image."""
    first = next(iter(image_files(cells.drop_null()[:1])), None)
    if first is None or (image := _header(first)) is None:
        return False
    image.close()
    return True


def is_deep(image: Image.Image) -> bool:
    """Whether an image has more than 8 bits, which any change of mode would clip."""
    return image.mode[0] in "IF"


def is_turned(image: Image.Image) -> bool:
    """Whether an image has a camera's orientation tag, which some loaders follow and others do not."""
    # Without the first test, Pillow would decode a PNG file to look for tags at its end.
    tagged = image.format != "PNG" or "exif" in image.info
    return tagged and image.getexif().get(ExifTags.Base.Orientation, 1) != 1


def pixels(image: Image.Image, mode: str | None = None) -> Array:
    """An image's intensities, with the channels last."""
    if is_deep(image):
        deep = np.array(image)
        return deep.astype(deep.dtype.newbyteorder("="), copy=False)
    if mode is None and image.mode not in _PLAIN_MODES:
        mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.array(image if mode in (None, image.mode) else image.convert(mode))


def decode_images(cells: Cells, column: Column) -> Array:
    """The pixels of each image. They are stacked if all have one size."""

    def decode(file: bytes | str) -> Array:
        where = file if isinstance(file, str) else f"A cell of column {column.name!r}"
        with reading(where, "an image"), open_image(file) as image:
            if column.mode == AS_IMAGE_FOLDER:
                return pixels(image, "RGB")
            return pixels(ImageOps.exif_transpose(image) or image, column.mode)

    return stack([None if file is None else decode(file) for file in image_files(cells)])


def _encoded(image: Array) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG" if image.itemsize <= 2 else "TIFF")
    return buffer.getvalue()


def _as_cells(files: Sequence[bytes], names: Sequence[str | None], kind: Any) -> Cells:
    if not field_names(kind):
        return pa.array(files, kind)
    parts = [pa.array(files if entry.name == "bytes" else names, entry.type) for entry in kind]
    return pa.StructArray.from_arrays(parts, fields=list(kind))


def encode_images(images: Iterable[Array], kind: Any) -> Cells:
    """Cells of this Arrow type that hold the images without loss."""
    files = list(map(_encoded, images))
    # The old path would name a file with other pixels.
    return _as_cells(files, [None] * len(files), kind)


def has_bare_paths(cells: Cells) -> bool:
    """Whether any cell, or any entry of a list, names a file and lacks its content."""
    if not holds(cells.type, _is_file):
        return False
    while is_list(cells.type):
        cells = pc.list_flatten(cells)
    if not _is_file(cells.type):
        return any(has_bare_paths(pc.struct_field(cells, name)) for name in field_names(cells.type))
    bare = pc.and_(pc.struct_field(cells, "bytes").is_null(), pc.struct_field(cells, "path").is_valid())
    return bool(pc.any(bare).as_py())


def self_contained(cells: Cells, shifted: Column | None) -> Cells:
    """The cells with each image's content in place of its path. No other sort of file is read.

    A shifted image has lost its orientation tag. So that all load alike, the others of a `shifted` column
    lose it too, and hold the pixels that a shift would have started from.
    """
    places, files = [], []
    names: list[str | None] = []
    for place, file in enumerate(image_files(cells)):
        if file is None or (image := _header(file)) is None:
            continue
        with image:
            turned = shifted is not None and is_turned(image)
        if shifted is not None and turned:
            files.append(_encoded(decode_images(cells[place : place + 1], shifted)[0]))
            names.append(None)
        elif isinstance(file, str):
            files.append(Path(file).read_bytes())
            names.append(Path(file).name)
        else:
            continue
        places.append(place)
    return replaced(cells, np.array(places), _as_cells(files, names, cells.type)) if places else cells


def with_images(tables: Iterable[Any], shifted: Mapping[str, Column]) -> Iterator[Any]:
    """The tables, in pieces whose images do not depend on this machine's disk, or on the reader."""
    for table in tables:
        nested = (entry for entry in table.schema if entry.type.num_fields)
        paths = [e.name for e in nested if may_hold_images(e.type) and has_bare_paths(table[e.name])]
        if not paths and not shifted:
            yield table
            continue
        for rows in chunks(len(table), IMAGES_AT_ONCE):
            columns = columns_of(table[rows])
            columns |= {name: self_contained(columns[name], shifted.get(name)) for name in {*paths, *shifted}}
            yield pa.Table.from_arrays(list(columns.values()), schema=table.schema)


def channels_last(image: Array) -> Array:
    """An image as height x width x channels."""
    if image.ndim == 2:
        return image[:, :, None]
    return np.moveaxis(image, 0, 2) if image.shape[0] <= 4 < image.shape[2] else image


def resized(image: Array, like: Array) -> Array:
    """An image in the shape and on the scale of another."""
    if (image.shape, image.dtype) == (like.shape, like.dtype):
        return image
    if {image.ndim, like.ndim} - {2, 3}:
        raise FedSkewError(f"Rows of x have the shapes {like.shape} and {image.shape}. Give them one shape.")
    own, wanted = channels_last(image), channels_last(like)
    if own.shape[2] != wanted.shape[2]:
        colours = own[:, :, : 3 if own.shape[2] > 2 else 1]
        grey = colours.mean(axis=2, keepdims=True).astype(own.dtype)
        own = np.broadcast_to(
            colours if wanted.shape[2] > 2 else grey, (*own.shape[:2], 3 if wanted.shape[2] > 2 else 1)
        )
        if wanted.shape[2] in (2, 4):
            own = np.dstack([own, np.full(own.shape[:2], _white(image), own.dtype)])
    planes = np.moveaxis(own if own.dtype == np.uint8 else own.astype(np.float32), 2, 0)
    result = np.dstack([np.asarray(Image.fromarray(plane).resize(wanted.shape[1::-1])) for plane in planes])
    result = cast_back(result * (_white(like) / _white(image)), like.dtype)
    return (
        result.reshape(like.shape)
        if like.ndim == 2 or wanted.shape == like.shape
        else np.moveaxis(result, 2, 0)
    )


def _white(image: Array) -> float:
    return float(np.iinfo(image.dtype).max) if image.dtype.kind == "u" else 1.0
