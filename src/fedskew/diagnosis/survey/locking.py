"""Keeping two processes from writing one file."""

import shlex
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.core.text import either


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out of a file, or fail at once if one is at work."""
    lock = path.with_name(f".{path.name[:100]}.lock")
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock.touch(exist_ok=False)
    except FileExistsError:
        raise FedSkewError(
            f"Another process is writing {path}, so nothing was saved. Try again when it has finished. "
            f"If none is running, delete {lock}."
        ) from None
    try:
        yield
    finally:
        lock.unlink(missing_ok=True)


class Revisions:
    """What surveys' files held when they were last read or written, so that no other update is lost."""

    def __init__(self) -> None:
        self._seen: dict[Path, list[int] | None] = {}

    def note(self, path: Path) -> None:
        """Remember what a file holds now. Do so before it is read."""
        self._seen[path.resolve()] = _checksums(path)

    @contextmanager
    def updating(self, path: Path) -> Iterator[None]:
        """Keep other writers out of a file, and fail if one has changed it since it was noted."""
        with locked(path):
            now = _checksums(path)
            if now is not None and now != self._seen.get(path.resolve(), now):
                advice = either(
                    "Load it again, or save this survey under another name.",
                    f"To see where the survey stands: fedskew survey {shlex.quote(str(path.parent))}",
                )
                raise FedSkewError(
                    f"{path} was changed by another process meanwhile, so nothing was saved. {advice}"
                )
            yield
            self.note(path)


def _checksums(path: Path) -> list[int] | None:
    """Those of an archive's entries. A file that is missing or damaged has none, and nothing to lose."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return [entry.CRC for entry in archive.infolist()]
    return None
