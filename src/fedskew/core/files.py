"""Write a file whole or not at all, and read one or say why not."""

import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, cast

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import (
    PathLike,
    cause_of,
    files_below,
    in_store,
    is_remote,
    location,
    reaching,
    send,
    stamp,
)
from fedskew.core.text import force


def check_target(path: PathLike, overwrite: bool) -> Path:
    """Fail early if `path` may not be written."""
    target = location(path)
    if target.is_dir():
        raise FedSkewError(f"{target} is a folder. Give the name of a file.")
    if stamp(target) is not None and not overwrite:
        raise FedSkewError(f"{target} already exists. Choose another name, or replace it with {force()}.")
    return target


def check_not_input(output: Path | None, inputs: Iterable[PathLike | None]) -> None:
    """Fail if writing this file or folder would replace one of the files that are read, under any name."""
    if output is None or not output.exists():
        return
    inside = [output.joinpath(*steps) for steps in files_below(output)]
    replaced = set(map(_identity, (output, *inside))) - {None}
    for path in inputs:
        if path is not None and _identity(path) in replaced:
            raise FedSkewError(
                f"Writing {output} would replace the input {path}, so even {force()} leaves it alone. "
                "Choose another output."
            )


def _identity(path: PathLike) -> object:
    if is_remote(path):
        # One store may go by several protocols, as s3 and s3a.
        store, name = in_store(cast(Path, path))
        return type(store), name
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino


def sibling(target: Path, ending: str) -> Path:
    """An unused hidden name beside `target`, on the same file system."""
    return target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}.{ending}")


@contextmanager
def atomic(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Give a temporary path to write. It takes the place of `path` only if the block succeeds."""
    target = check_target(path, overwrite)
    if is_remote(target):
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, target.name)
            send(Path(folder, target.name), check_target(target, overwrite))
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = sibling(target, "partial")
    try:
        yield draft
        if not overwrite:
            # Unlike a rename, a link fails if another process has just made the file.
            with suppress(OSError):
                os.link(draft, target)
                return
        os.replace(draft, check_target(target, overwrite))
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def reading(path: PathLike, what: str, advice: str = "") -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into one message."""
    try:
        with reaching(path):
            yield
    except (FedSkewError, ImportError, Warning, FileNotFoundError, PermissionError):
        raise
    except Exception as error:
        raise FedSkewError(f"{path} cannot be read as {what}: {cause_of(error)}. {advice}".strip()) from None


def read_json(path: Path, encoding: str | None = None) -> Any:
    """The content of a JSON file."""
    with reading(path, "JSON"):
        return json.loads(path.read_bytes() if encoding is None else path.read_text(encoding))
