"""The hidden folder that an export's tasks fill, on a disk or in a store."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import files_below, for_each, is_remote, remove, send, stamp

SCRATCH = "scratch"
# This file is there for as long as the draft is wanted.
SIGN = f"{SCRATCH}/sign"
# A store has no empty folders, and a loader numbers the classes by their folders.
KEEP = ".keep"


@dataclass(frozen=True)
class Draft:
    """Its files are written on the worker's own disk, and then placed. Doing so again does no harm.

    A draft on disk is `for_store` if it will be sent to one.
    """

    folder: Path
    for_store: bool = False

    @contextmanager
    def unused_path(self) -> Iterator[Path]:
        """Where to write a file or a folder for `place`."""
        if is_remote(self.folder):
            with tempfile.TemporaryDirectory(prefix="fedskew-") as here:
                yield Path(here, "partial")
        else:
            yield self.folder / SCRATCH / f".{os.urandom(12).hex()}.partial"

    def place(self, written: Path, name: str) -> list[str]:
        """Put a file or a folder into the draft. Gives the names of its files."""
        inside = _files_inside(written, self.for_store) if written.is_dir() else [()]
        target = self.folder / name
        if is_remote(target):
            for_each(lambda steps: send(written.joinpath(*steps), target.joinpath(*steps)), inside, target)
        else:
            target.parent.mkdir(exist_ok=True)
            if target.is_dir():
                shutil.rmtree(target)
            os.replace(written, target)
        return ["/".join((name, *steps)) for steps in inside]

    def withdraw_if_abandoned(self, names: Sequence[str]) -> None:
        """Remove what a task has placed in a store, if the export was stopped while the task ran."""
        if is_remote(self.folder) and stamp(self.folder / SIGN) is None:
            remove([self.folder / name for name in names])
            raise FedSkewError(f"The export's draft {self.folder} was removed before it was finished.")

    def write(self, name: str, content: bytes) -> list[str]:
        """Put a small file into the draft."""
        with self.unused_path() as path:
            path.write_bytes(content)
            return self.place(path, name)


def _files_inside(folder: Path, keep_empty: bool) -> list[tuple[str, ...]]:
    for parent, folders, files in os.walk(folder) if keep_empty else ():
        if not folders and not files:
            Path(parent, KEEP).touch()
    return files_below(folder)
