"""Whether an export is complete: it is once it has a manifest.

A store cannot rename a folder. There the claim comes before all other files, and tells an export without a
manifest from any other folder.
"""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import stamp
from fedskew.core.text import force

MANIFEST = "manifest.json"
CLAIM = "_fedskew_export.json"
# An export's deepest files are client/part/class/image.
_DEEPEST = 4


def check_complete(path: Path, files: Sequence[tuple[str, ...]] = ()) -> None:
    """Fail if a file or a folder, or any of these files below it, lies in an export that has no manifest."""
    # Asking each file's own folder would take a request for each client, and their files are never on top.
    between = {steps[:depth] for steps in files for depth in range(1, len(steps) - 1)}
    between |= {steps[:-1] for steps in files if steps[-1] == CLAIM}
    own = [path.joinpath(*steps) for steps in {(), *between}] if path.is_dir() else []
    for folder in (*own, *filter(_is_claimed, path.absolute().parents[:_DEEPEST])):
        if stamp(folder / CLAIM) is not None and stamp(folder / MANIFEST) is None:
            raise FedSkewError(
                f"{folder} is an export without its {MANIFEST}, so it is still being written or was cut "
                f"short. Wait for it, or export it again with {force()}."
            )


def _is_claimed(folder: Path) -> bool:
    """Above what the user has named, they may have no rights, and a store may have no files at all."""
    with suppress(Exception):
        return (folder / CLAIM).exists()
    return False
