"""Write a client's images as class/row.png, which is what torchvision's ImageFolder reads."""

import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from fedskew.core.arrays import Array, Cells
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import listed
from fedskew.data.columns import decoded
from fedskew.data.data import Data
from fedskew.data.images import channels_last, image_files, is_deep, is_turned, open_image
from fedskew.data.schema import Column
from fedskew.io.formats.base import RANK, ROW, ExportPlan, Writer, cannot_hold, need_classes
from fedskew.splitting.state import State

_TITLE = "A folder of images"
_ENDINGS = {
    "JPEG": "jpg",
    "MPO": "jpg",
    "PNG": "png",
    "BMP": "bmp",
    "PPM": "ppm",
    "TIFF": "tif",
    "WEBP": "webp",
}
OWN_FILE = re.compile(rf"\d+\.({'|'.join(_ENDINGS.values())})")
# Hugging Face's loader takes the labels from this file. Without it, each client would number the classes
# that it has from 0.
LABELS_FILE = "metadata.parquet"
# Windows keeps the first names for devices, and loaders pass over the others.
_RESERVED = re.compile(
    rf"(con|prn|aux|nul|com\d|lpt\d) *(\..*)?|__.*|_temporary|_delta_log|{re.escape(LABELS_FILE)}"
)


@dataclass(frozen=True)
class _Folders:
    """The column of images, each class's folder, and the digits of a row's number."""

    column: Column
    names: Sequence[str]
    digits: int


def _prepare(state: State, data: Data, plan: ExportPlan) -> ExportPlan:
    need_classes(state, _TITLE)
    images = [column for column in data.features(_TITLE) if column.kind == "image"]
    if len(images) != 1:
        raise FedSkewError(f"{_TITLE} needs one column of images, and this data has {len(images)}.")
    if others := [name for name in plan.schema.names if name not in (images[0].name, plan.label)]:
        data.notes.tell(f"{_TITLE} has no place for {listed(others)}. A file's name is its row's number.")
    return replace(plan, own=_Folders(images[0], _folder_names(state), len(str(data.rows - 1))))


def _folder_names(state: State) -> list[str]:
    """Names that are safe on any disk, and that sort as the classes do: ImageFolder numbers them so."""
    values = state.target.values
    names = list(map(str, state.target.class_names or values.tolist()))
    if state.target.class_names is None and values.dtype.kind in "iu" and values.min() >= 0:
        return [name.zfill(len(names[-1])) for name in names]
    safe = [re.sub(r"^[ .]|[ .]$|[^\w .,+()-]", "_", name[:60]) or "_" for name in names]
    # Windows and macOS ignore letter case, and macOS also how a letter is composed.
    folded = {unicodedata.normalize("NFKC", name).casefold() for name in names}
    if (
        safe == names == sorted(names)
        and len(folded) == len(names)
        and not any(map(_RESERVED.fullmatch, folded))
    ):
        return names
    return [f"{rank:0{len(str(len(names) - 1))}d}_{name}" for rank, name in enumerate(safe)]


def _png(image: Array, name: str) -> bytes:
    if image.dtype not in (np.uint8, np.uint16):
        if not np.array_equal(image, np.rint(image).clip(0, 255)):
            raise cannot_hold("A PNG file", name, "whose values are not whole numbers from 0 to 255")
        image = image.astype(np.uint8)
    image, buffer = channels_last(image), io.BytesIO()
    if image.shape[2] > (4 if image.itemsize == 1 else 1):
        raise cannot_hold("A PNG file", name, f"of the shape {image.shape} and the type {image.dtype}")
    Image.fromarray(image[:, :, 0] if image.shape[2] == 1 else image).save(buffer, "PNG")
    return buffer.getvalue()


def _files(cells: Cells, rows: Sequence[int], plan: ExportPlan) -> Iterator[tuple[bytes, Image.Image]]:
    """Each image's file, with its header. One that a loader could not take as it is becomes a PNG file."""
    column = plan.own.column
    if cells.null_count:
        raise cannot_hold(_TITLE, column.name, "in which some images are missing")
    files = image_files(cells) if column.encoded else (_png(x, column.name) for x in decoded(cells, column))
    for place, (file, row) in enumerate(zip(files, rows, strict=True)):
        with reading(file if isinstance(file, str) else f"Row {row}", "an image"):
            content = Path(file).read_bytes() if isinstance(file, str) else file or b""
            image = open_image(content)
            # A shifted image has lost its orientation tag, so the others must not keep theirs.
            unlike = column.name in plan.shifted and is_turned(image)
        if unlike or image.format not in _ENDINGS:
            content = _png(decoded(cells[place : place + 1], column)[0], column.name)
            image = open_image(content)
        yield content, image


def _losses(image: Image.Image) -> Iterator[str]:
    """What a loader loses when it converts this image to RGB."""
    if is_deep(image):
        yield "have more than 8 bits. torchvision's ImageFolder clips their values at 255"
    if image.mode in ("LA", "RGBA"):
        yield "have 2 or 4 channels. torchvision's ImageFolder drops the last"


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> set[str]:
    folders: _Folders = plan.own
    for name in folders.names:
        (path / name).mkdir(parents=True)
    ranks: dict[str, int] = {}
    losses: set[str] = set()
    for table in tables:
        rows = table[ROW].to_pylist()
        files = _files(table[folders.column.name], rows, plan)
        for (content, image), row, rank in zip(files, rows, table[RANK].to_pylist(), strict=True):
            name = f"{folders.names[rank]}/{row:0{folders.digits}d}.{_ENDINGS[str(image.format)]}"
            (path / name).write_bytes(content)
            ranks[name] = rank
            losses.update(_losses(image))
    if ranks:
        _write_labels(path / LABELS_FILE, ranks, folders.names)
    return {f"Some images {loss}, unless you give it a loader of your own." for loss in losses}


def _write_labels(path: Path, ranks: Mapping[str, int], classes: Sequence[str]) -> None:
    features = {
        "file_name": {"_type": "Value", "dtype": "string"},
        "label": {"_type": "ClassLabel", "names": classes},
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(
        pa.table({"file_name": list(ranks), "label": list(ranks.values())}, metadata=metadata), path
    )


WRITER = Writer(_write, "{client}/{part}", numbered=True, as_stored=True, read_as="images", prepare=_prepare)
