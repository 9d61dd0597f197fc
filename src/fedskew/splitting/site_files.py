"""A split as NVFlare's examples keep it: site-1.npy to site-N.npy with row numbers, and summary.txt."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.completeness import MANIFEST, check_complete
from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.files import read_json, reading
from fedskew.core.locations import on_disk
from fedskew.core.text import listed, plural
from fedskew.data.source import part_called
from fedskew.splitting.imported import state_from_indices
from fedskew.splitting.state import State

SUMMARY = "summary.txt"
SITES_LINE = "Number of clients: "
COUNTS_LINE = "Class counts for each client: "
_SITE_FILE = re.compile(r"site-([0-9]+)(?:[-_](\w+))?\.npy")


def site_file(client: int, part: str) -> str:
    """The name of the file with one part of a client's rows."""
    return f"site-{client + 1}.npy" if part == "train" else f"site-{client + 1}-{part}.npy"


def has_site_files(folder: Path) -> bool:
    """Whether a path is a folder with such files."""
    return folder.is_dir() and any(_SITE_FILE.fullmatch(path.name) for path in folder.iterdir())


def state_from_site_files(folder: Path, labels: Any, label: str | None) -> State:
    """The split in a folder. Site 1 is client 0."""
    check_complete(folder)
    _check_listed(folder)
    files = _files_by_site(folder)
    summary = (folder / SUMMARY).read_bytes().decode(errors="replace") if (folder / SUMMARY).is_file() else ""
    _check_sites(folder, files, summary)
    rows = {site - 1: {part: _rows(path) for part, path in parts.items()} for site, parts in files.items()}
    try:
        state = state_from_indices(rows, labels, label)
    except FedSkewError as error:
        raise FedSkewError(f"In {folder}, where site-1 is client 0: {error}") from None
    notes = Notes()
    if state.target.kind == "classes" and _listed_counts(summary) not in (None, _counts(state)):
        notes.warn(
            f"The sites' class counts are not those in {folder / SUMMARY}, so the split was made for other "
            "labels, or for rows in another order."
        )
    return replace(state, notes=(*state.notes, *notes.all))


def _check_listed(folder: Path) -> None:
    """An export's manifest tells of a part whose files are all gone."""
    manifest = read_json(folder / MANIFEST) if (folder / MANIFEST).is_file() else None
    names = manifest.get("other_files", ()) if isinstance(manifest, dict) else ()
    if missing := sorted(set(map(str, names)) - {path.name for path in folder.iterdir()}):
        raise FedSkewError(f"{folder} lacks {listed(missing, 3)}, which its manifest lists. Export it again.")


def _files_by_site(folder: Path) -> dict[int, dict[str, Path]]:
    files: dict[int, dict[str, Path]] = {}
    for path in sorted(folder.iterdir()):
        if (named := _SITE_FILE.fullmatch(path.name)) is None:
            continue
        parts = files.setdefault(int(named[1]), {})
        if (part := part_called(named[2] or "train")) is None:
            raise FedSkewError(f"{path} is not named for a site's train, val or test rows. Move it away.")
        if part in parts:
            raise FedSkewError(f"{parts[part]} and {path.name} both hold one site's {part} rows. Keep one.")
        parts[part] = path
    return files


def _check_sites(folder: Path, files: dict[int, dict[str, Path]], summary: str) -> None:
    if not files:
        raise FedSkewError(f"{folder} is a folder, but not a split: it has no site-1.npy.")
    if 0 in files:
        raise FedSkewError(f"{folder} has a site-0, but NVFlare's sites are numbered from 1.")
    parts = sorted({"train"}.union(*files.values()))
    for client, part in product(range(len(files)), parts):
        if part not in files.get(client + 1, ()):
            raise FedSkewError(
                f"{folder} lacks {site_file(client, part)}. The sites 1 to {max(files)} need the same files."
            )
    stated = re.search(f"{SITES_LINE}([0-9]+)", summary)
    if stated and int(stated[1]) != len(files):
        raise FedSkewError(
            f"{folder} has the files of {plural(len(files), 'site')}, but its {SUMMARY} says {stated[1]}. "
            "Some are missing, or left from an earlier split."
        )


def _rows(path: Path) -> Array:
    with reading(path, "row numbers"), on_disk(path).open("rb") as file:
        rows: Array = np.lib.format.read_array(file, allow_pickle=False)
        if rows.ndim != 1:
            raise ValueError(f"it holds an array of the shape {rows.shape}")
    return rows


def _counts(state: State) -> list[list[int]]:
    """Each site's training rows by class. They are sorted, since the classes may go by other names."""
    return [sorted(rows for _, rows in pairs) for pairs in state.only("train").occupied.pairs()]


def _listed_counts(summary: str) -> list[list[int]] | None:
    """The same, if the summary lists them as NVFlare's examples do."""
    with suppress(ValueError, AttributeError, TypeError):
        sites = json.loads(summary.partition(COUNTS_LINE.strip())[2])
        return [sorted(filter(None, classes.values())) for classes in sites.values()]
    return None
