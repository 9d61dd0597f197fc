"""Write a file whole or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

from fedskew.core.errors import FedSkewError

PathLike: TypeAlias = str | os.PathLike[str]


def check_target(path: PathLike, overwrite: bool) -> Path:
    """Fail early if `path` may not be written."""
    target = Path(path)
    if target.is_dir():
        raise FedSkewError(f"{target} is a folder. Give the name of a file.")
    if target.exists() and not overwrite:
        raise FedSkewError(
            f"{target} already exists. Choose another name, or replace it with --force (overwrite=True)."
        )
    return target


def sibling(target: Path, ending: str) -> Path:
    """An unused hidden name beside `target`, on the same file system."""
    return target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.{ending}")


@contextmanager
def atomic(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Give a temporary path to write. It takes the place of `path` only if the block succeeds."""
    target = check_target(path, overwrite)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = sibling(target, "partial")
    try:
        yield draft
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
