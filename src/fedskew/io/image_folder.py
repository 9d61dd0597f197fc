"""A folder of class folders."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array
from fedskew.inputs.features import Features
from fedskew.io.source import Source, labelled

# The endings that torchvision's ImageFolder takes.
IMAGE_ENDINGS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class ImageFiles(Features):
    """RGB images, decoded only when asked for. With `resize`, all get the size of the first."""

    def __init__(self, paths: Sequence[str], resize: bool) -> None:
        self._paths, self._resize = paths, resize

    def __len__(self) -> int:
        return len(self._paths)

    @cached_property
    def _size(self) -> tuple[int, int]:
        return _open(self._paths[0]).size

    def _pixels(self, path: str) -> Array:
        image = _open(path)
        if image.size != self._size and not self._resize:
            raise FedSkewError(
                f"{path} is {image.size} pixels, but {self._paths[0]} is {self._size}. Give all images one "
                "size."
            )
        return np.asarray(image.resize(self._size))

    def take(self, rows: Array) -> Any:
        return np.array([self._pixels(self._paths[row]) for row in rows], np.uint8)


def _open(path: str) -> Image.Image:
    try:
        with Image.open(path) as image:
            return image.convert("RGB")
    except (OSError, Image.DecompressionBombError) as error:
        raise FedSkewError(f"{path} cannot be read as an image: {error}") from None


def read_image_folder(folder: Path, resize: bool) -> Source:
    """Rows in ImageFolder's order: by class, then by the path of the folder, then by the file's name."""
    classes = sorted(entry.name for entry in os.scandir(folder) if entry.is_dir())
    found = [
        [
            os.path.join(parent, name)
            for parent, _, names in sorted(os.walk(folder / label, followlinks=True))
            for name in sorted(names)
            if name.lower().endswith(IMAGE_ENDINGS)
        ]
        for label in classes
    ]
    paths = [path for some in found for path in some]
    if not paths:
        raise FedSkewError(
            f"{folder} holds no data that fedskew reads: IDX files, class folders of images, or CSV, "
            "Parquet, JSON Lines, LEAF or .npz files."
        )
    return labelled(ImageFiles(paths, resize), np.repeat(np.array(classes), list(map(len, found))))
