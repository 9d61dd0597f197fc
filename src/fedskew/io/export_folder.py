"""The output folder: built under a hidden name, and put in place only if nothing is lost by that."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.files import sibling
from fedskew.core.text import force
from fedskew.io.formats.class_folders import LABELS_FILE, OWN_FILE
from fedskew.io.manifest import MANIFEST, listed_files, read_manifest


def check_folder(folder: Path, overwrite: bool, name: Path | None = None) -> None:
    """Fail unless the folder is new, empty, or nothing but an export that may be replaced.

    `name` is what messages call it.
    """
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    manifest = read_manifest(folder) if folder.is_dir() else None
    if manifest is None:
        raise FedSkewError(
            f"{name or folder} already exists and is not an export, so even {force()} leaves it alone. "
            "Choose a new folder."
        )
    if not overwrite:
        raise FedSkewError(
            f"{name or folder} already exists. Choose another name, or replace the export with {force()}."
        )
    ours = {MANIFEST, ".DS_Store", *listed_files(manifest), *manifest.get("other_files", ())}
    ours |= {f"{part}/{LABELS_FILE}" for part in listed_files(manifest)}
    _check_no_images_added(folder, manifest, name or folder)
    found = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())
    if other := next((name for name in found if name not in ours and not _is_our_image(name, ours)), None):
        raise FedSkewError(
            f"{name or folder} holds {other}, which is not part of the export and would be lost. Move it "
            "away first."
        )


def _check_no_images_added(folder: Path, manifest: dict[str, Any], name: Path) -> None:
    rows = [count for client in manifest["clients"] for count in client.get("rows", {}).values()]
    for part, most in zip(
        listed_files(manifest), [*rows, manifest.get("public", {}).get("rows")], strict=False
    ):
        if sum(bool(OWN_FILE.fullmatch(path.name)) for path in (folder / part).glob("*/*")) > (most or 0):
            raise FedSkewError(f"{name} has more images in {part} than were exported, which would be lost.")


def _is_our_image(name: str, listed: set[str]) -> bool:
    """In a folder of images, the manifest lists only each part's folder."""
    part, *_, file = name.rsplit("/", 2) if name.count("/") > 1 else ("", "")
    return part in listed and bool(OWN_FILE.fullmatch(file))


@contextmanager
def staged(folder: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden folder to fill. It takes the place of `folder` only if the block succeeds."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    draft, before = sibling(folder, "partial"), _identity(folder)
    draft.mkdir()
    try:
        yield draft
        _put_in_place(draft, folder, overwrite, before)
    finally:
        _discard(draft)


def _identity(folder: Path) -> tuple[int, int] | None:
    """What tells one export in a folder from the next."""
    with suppress(OSError):
        status = (folder / MANIFEST).stat()
        return status.st_ino, status.st_mtime_ns
    return None


def _put_in_place(draft: Path, folder: Path, overwrite: bool, before: tuple[int, int] | None) -> None:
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
        if folder.exists() or (old.exists() and _identity(old) != before):
            raise FedSkewError(
                f"{folder} was written by something else during the export, and is left as it is."
            )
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
