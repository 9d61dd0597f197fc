"""Put an export in place in a store, which cannot rename a folder.

The claim is written first, and lists every file that the folder may hold from then on. The manifest of an
earlier export is removed next, and the new one is written last. So whenever the store fails, the folder
holds the whole old export, the whole new one, or a claim without a manifest, which readers refuse.
"""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from fedskew.core.completeness import CLAIM, MANIFEST
from fedskew.core.errors import FedSkewError
from fedskew.core.files import atomic
from fedskew.core.locations import files_below, for_each, remove, send, stamp
from fedskew.io.export_draft import SCRATCH, SIGN, Draft
from fedskew.io.export_folder import DRAFT_PREFIX, check_folder, files_of, identity, written_meanwhile


@contextmanager
def staged_in_store(folder: Path, overwrite: bool, shared: bool) -> Iterator[tuple[Draft, list[str]]]:
    """A draft to fill, and a list for the names of its files. One that is `shared` lies in the store."""
    before, names = identity(folder), list[str]()
    with _hidden_in(folder) if shared else tempfile.TemporaryDirectory(prefix="fedskew-") as where:
        draft = Draft(Path(where) if isinstance(where, str) else where, for_store=True)
        if not shared:
            (draft.folder / SCRATCH).mkdir()
        yield draft, names
        check_folder(folder, overwrite)
        if identity(folder) != before:
            raise written_meanwhile(folder)
        _put_in_place(draft.folder, names, folder)
    # An export that was killed could not remove its draft.
    with suppress(FedSkewError):
        remove(
            [folder.joinpath(*steps) for steps in files_below(folder) if steps[0].startswith(DRAFT_PREFIX)]
        )


@contextmanager
def _hidden_in(folder: Path) -> Iterator[Path]:
    """A user's rights may end at the folder, so its draft lies inside it."""
    hidden = folder / f"{DRAFT_PREFIX}{os.urandom(8).hex()}"
    try:
        yield hidden
    except BaseException:
        with suppress(FedSkewError):
            # From now on, tasks that are still running remove their own files.
            remove([hidden / SIGN])
            remove([hidden.joinpath(*steps) for steps in files_below(hidden)])
        raise


def _put_in_place(draft: Path, names: Sequence[str], folder: Path) -> None:
    old = set(files_of(folder)) - {CLAIM}
    claim = json.dumps({"export": os.urandom(8).hex(), "files": sorted({*old, *names})}).encode()
    with atomic(folder / CLAIM, overwrite=True) as file:
        file.write_bytes(claim)
    ours = stamp(folder / CLAIM)
    remove([folder / MANIFEST])
    remove([folder / name for name in sorted(old - set(names))])
    for_each(lambda name: send(draft / name, folder / name), sorted(set(names) - {MANIFEST}), folder)
    if stamp(folder / CLAIM) != ours:
        raise FedSkewError(f"Another export to {folder} has begun meanwhile. Export again when it has ended.")
    send(draft / MANIFEST, folder / MANIFEST)
