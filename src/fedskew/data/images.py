"""Images that are held as files: bytes, or Hugging Face's structs of bytes and path."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image, ImageOps

from fedskew.core.arrays import Array, Cells, stack
from fedskew.core.files import reading
from fedskew.data.arrow_types import field_names, is_bytes
from fedskew.data.schema import Column

# What Pillow may take a file for. Some of its other readers start programs.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000")
# In other modes the numbers are no intensities: a palette's are places in a table.
_PLAIN_MODES = ("1", "L", "LA", "RGB", "RGBA")
IMAGE_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# torchvision's way: always three channels, and no turn by the camera's orientation tag.
AS_IMAGE_FOLDER = "image-folder"


def may_hold_images(kind: Any) -> bool:
    """Whether an Arrow type is one that image files are kept in."""
    return is_bytes(kind) or sorted(field_names(kind)) == ["bytes", "path"]


def image_files(cells: Cells) -> list[bytes | str | None]:
    """Each image's content, or else its path."""
    if not field_names(cells.type):
        return list(cells.to_pylist())
    both = (pc.struct_field(cells, name).to_pylist() for name in ("bytes", "path"))
    return [path if content is None else content for content, path in zip(*both, strict=True)]


def open_image(file: bytes | str) -> Image.Image:
    """An image whose header has been read."""
    return Image.open(io.BytesIO(file) if isinstance(file, bytes) else file, formats=_FORMATS)


def starts_with_image(cells: Cells) -> bool:
    """Whether the first cell that is not missing is an image."""
    try:
        with open_image(image_files(cells.drop_null()[:1])[0] or b""):
            return True
    except (IndexError, OSError, ValueError, Image.DecompressionBombError):
        return False


def is_deep(image: Image.Image) -> bool:
    """Whether an image has more than 8 bits, which any change of mode would clip."""
    return image.mode[0] in "IF"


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


def encode_images(images: Iterable[Array], kind: Any) -> Cells:
    """Cells of this Arrow type that hold the images without loss."""

    def encode(image: Array) -> bytes:
        buffer = io.BytesIO()
        Image.fromarray(image).save(buffer, "PNG" if image.itemsize <= 2 else "TIFF")
        return buffer.getvalue()

    files = list(map(encode, images))
    if not field_names(kind):
        return pa.array(files, kind)
    # The old path would name a file with other pixels.
    parts = [pa.array(files) if entry.name == "bytes" else pa.nulls(len(files)) for entry in kind]
    return pa.StructArray.from_arrays(parts, field_names(kind)).cast(kind)
