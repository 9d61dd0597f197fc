"""Write a client's images as class/row.png, which is what torchvision's ImageFolder reads."""

import io
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import listed
from fedskew.data.cells import decoded
from fedskew.data.data import Data
from fedskew.data.images import image_files, open_image
from fedskew.data.resize import channels_last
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


def _prepare(state: State, data: Data, plan: ExportPlan) -> ExportPlan:
    need_classes(state, _TITLE)
    images = [column for column in data.features(_TITLE) if column.kind == "image"]
    if len(images) != 1:
        raise FedSkewError(f"{_TITLE} needs one column of images, and this data has {len(images)}.")
    if others := [name for name in plan.schema.names if name not in (images[0].name, plan.label)]:
        data.notes.tell(f"{_TITLE} has no place for {listed(others)}. A file's name is its row's number.")
    return replace(plan, own=(images[0], _folder_names(state), len(str(data.rows - 1))))


def _folder_names(state: State) -> list[str]:
    """Names that are safe on any disk, and that sort as the classes do: ImageFolder numbers them so."""
    values = state.target.values
    names = list(map(str, state.target.class_names or values.tolist()))
    if state.target.class_names is None and values.dtype.kind in "iu" and values.min() >= 0:
        return [name.zfill(len(names[-1])) for name in names]
    safe = [re.sub(r"^[ .]|[ .]$|[^\w .,+()-]", "_", name[:60]) or "_" for name in names]
    if safe == names == sorted(names) and len({name.casefold() for name in names}) == len(names):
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


def _write(path: Path, client: str, tables: Iterable[Any], plan: ExportPlan) -> None:
    column, folders, digits = plan.own
    for name in folders:
        (path / name).mkdir(parents=True)
    for table in tables:
        cells = table[column.name]
        if cells.null_count:
            raise cannot_hold(_TITLE, column.name, "in which some images are missing")
        files = (
            image_files(cells) if column.encoded else (_png(x, column.name) for x in decoded(cells, column))
        )
        for place, (file, row, rank) in enumerate(
            zip(files, table[ROW].to_pylist(), table[RANK].to_pylist(), strict=True)
        ):
            with reading(file if isinstance(file, str) else f"Row {row}", "an image"):
                content = Path(file).read_bytes() if isinstance(file, str) else file or b""
                ending = _ENDINGS.get(open_image(content).format or "")
            if ending is None:
                content, ending = _png(decoded(cells[place : place + 1], column)[0], column.name), "png"
            (path / folders[rank] / f"{row:0{digits}d}.{ending}").write_bytes(content)


WRITER = Writer(_write, "{client}/{part}", numbered=True, as_stored=True, read_as="images", prepare=_prepare)
