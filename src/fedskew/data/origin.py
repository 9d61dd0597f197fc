"""Where data on disk came from."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.types import Array


@dataclass(frozen=True)
class Origin:
    """The source's `format`, and each file's size and time when it was opened.

    `clients` gives each row's client, if the rows came in a file or an entry for each. `parts` are those
    of the source that were read, if it has several. `part_of_rows` and `unseen` are known of an export.
    """

    format: str | None = None
    stamps: Mapping[Path, tuple[int, int]] = field(default_factory=dict)
    clients: Callable[[], Array] | None = None
    parts: tuple[str, ...] = ()
    part_of_rows: Callable[[], Array] | None = None
    unseen: Sequence[Any] = ()

    @classmethod
    def of(cls, paths: Iterable[Path], format: str | None = None) -> "Origin":
        """These files as they are now."""
        return cls(format, {path.absolute(): _stamp(path) for path in paths})

    def check_unchanged(self) -> None:
        """Fail if a file has been written since it was opened."""
        for path, stamp in self.stamps.items():
            if not path.exists() or _stamp(path) != stamp:
                raise FedSkewError(f"{path} changed while it was in use. Open it again once it is at rest.")


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns
