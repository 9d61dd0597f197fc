"""Whether an export may take the place of a folder, so that nothing is lost."""

from collections import Counter
from pathlib import Path
from typing import Any

from fedskew.core.completeness import CLAIM, MANIFEST
from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.core.locations import files_below, is_remote, stamp
from fedskew.core.text import force
from fedskew.io.export_draft import KEEP
from fedskew.io.formats.class_folders import LABELS_FILE, OWN_FILE
from fedskew.io.manifest import listed_files, read_manifest

# In a store, drafts lie inside the folder, under names that start so.
DRAFT_PREFIX = ".fedskew-partial-"


def check_folder(folder: Path, overwrite: bool, name: Path | None = None) -> None:
    """Fail unless the folder is new, empty, or nothing but an export that may be replaced.

    `name` is what messages call it.
    """
    # A store would allow it, and the file could then no longer be told from a folder.
    if file := next((above for above in folder.parents[:-1] if above.is_file()), None):
        raise FedSkewError(f"{file} is a file, so it cannot hold the folder {folder.name}.")
    if _is_free(folder):
        return
    manifest, claimed = read_manifest(folder), _claimed(folder)
    if manifest is None and not claimed:
        raise FedSkewError(
            f"{name or folder} already exists and is not an export, so even {force()} leaves it alone. "
            "Choose a new folder."
        )
    if not overwrite:
        state = "already exists" if manifest else "holds an export that is not finished"
        raise FedSkewError(
            f"{name or folder} {state}. Choose another name, or replace the export with {force()}."
        )
    ours, found = {MANIFEST, CLAIM, ".DS_Store"}, files_of(folder)
    if manifest is None:
        ours |= set(claimed)
    else:
        ours |= {file for file in claimed if file.endswith(f"/{KEEP}")}
        ours |= {*listed_files(manifest), *manifest.get("other_files", ())}
        ours |= {f"{part}/{LABELS_FILE}" for part in listed_files(manifest)}
        _check_no_images_added(found, manifest, name or folder)
    if other := next((name for name in found if name not in ours and _part_of_image(name) not in ours), None):
        raise FedSkewError(
            f"{name or folder} holds {other}, which is not part of the export and would be lost. Move it "
            "away first."
        )


def files_of(folder: Path) -> list[str]:
    """The names of the files below a folder, less those of drafts."""
    return ["/".join(steps) for steps in files_below(folder) if not steps[0].startswith(DRAFT_PREFIX)]


def _is_free(folder: Path) -> bool:
    if is_remote(folder):
        return not files_of(folder) and not folder.is_file()
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def _claimed(folder: Path) -> list[str]:
    """The files that an export to a store has claimed, whether or not it got to write them."""
    if stamp(folder / CLAIM) is None:
        return []
    with reading(folder / CLAIM, "a list of an export's files"):
        return [CLAIM, *map(str, read_json(folder / CLAIM)["files"])]


def _check_no_images_added(found: list[str], manifest: dict[str, Any], name: Path) -> None:
    images = Counter(map(_part_of_image, found))
    rows = [count for client in manifest["clients"] for count in client.get("rows", {}).values()]
    for part, most in zip(
        listed_files(manifest), [*rows, manifest.get("public", {}).get("rows")], strict=False
    ):
        if images[part] > (most or 0):
            raise FedSkewError(f"{name} has more images in {part} than were exported, which would be lost.")


def _part_of_image(name: str) -> str | None:
    """If a file is named like an exported image, its part's folder, which is all that the manifest lists."""
    part, *_, file = name.rsplit("/", 2) if name.count("/") > 1 else ("", "")
    return part if OWN_FILE.fullmatch(file) else None


def identity(folder: Path) -> object:
    """What tells one export in a folder from the next. None if there is none."""
    stamps = [stamp(folder / name) for name in (MANIFEST, CLAIM)]
    return stamps if any(stamps) else None


def written_meanwhile(folder: Path) -> FedSkewError:
    """The error for a folder that is no longer what it was when the export began."""
    return FedSkewError(f"{folder} was written by something else during the export, and is left as it is.")
