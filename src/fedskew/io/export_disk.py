"""Put an export in place on a disk: it is built under a hidden name, and then renamed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedskew.core.files import sibling
from fedskew.io.export_draft import SCRATCH, Draft
from fedskew.io.export_folder import check_folder, identity, written_meanwhile


@contextmanager
def staged_on_disk(folder: Path, overwrite: bool) -> Iterator[tuple[Draft, list[str]]]:
    """A draft to fill, and a list for its files' names. It becomes `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft, before = sibling(folder, "partial"), identity(folder)
    (draft / SCRATCH).mkdir(parents=True)
    try:
        yield Draft(draft), []
        shutil.rmtree(draft / SCRATCH)
        _put_in_place(draft, folder, overwrite, before)
    finally:
        _discard(draft)


def _put_in_place(draft: Path, folder: Path, overwrite: bool, before: object) -> None:
    """The folder is checked again once it has been moved aside, where nobody else can add to it."""
    old = sibling(folder, "old")
    check_folder(folder, overwrite)
    try:
        if before is not None and folder.exists():
            folder.rename(old)
            check_folder(old, overwrite, folder)
        elif folder.is_dir():
            # This fails unless the folder is empty.
            with suppress(OSError):
                folder.rmdir()
        if folder.exists() or (old.exists() and identity(old) != before):
            raise written_meanwhile(folder)
        draft.rename(folder)
    except BaseException:
        if old.exists() and not folder.exists():
            old.rename(folder)
        raise
    _discard(old)


def _discard(folder: Path) -> None:
    """Remove a folder of ours. It is renamed first, so that tasks on a cluster cannot write to it."""
    if folder.exists():
        gone = sibling(folder, "gone")
        with suppress(OSError):
            folder = folder.rename(gone)
        shutil.rmtree(folder, ignore_errors=True)
