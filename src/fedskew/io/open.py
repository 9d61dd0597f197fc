"""From a name on the command line to a Source."""

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import listed
from fedskew.inputs.features import ArrayRows
from fedskew.inputs.tables import Table
from fedskew.io.array_files import read_cifar, read_idx_files, read_npy, read_npz
from fedskew.io.delimited import read_delimited
from fedskew.io.downloads import REMOTES, fetch
from fedskew.io.image_folder import IMAGE_ENDINGS, read_image_folder
from fedskew.io.json_files import read_json_lines, read_leaf
from fedskew.io.manifest import MANIFEST, read_manifest
from fedskew.io.parquet import ParquetTable
from fedskew.io.source import Source, labelled, repeated

_FORMATS = {
    "idx": r"idx\d-\w+(\.gz)?",
    "cifar": r"(_batch(_\d)?\.bin|cifar-10-binary\.tar\.gz)",
    "parquet": r"\.(parquet|pq)",
    "csv": r"\.(csv|tsv|tab)(\.gz)?",
    "jsonl": r"\.(jsonl|ndjson)(\.gz)?",
    "npz": r"\.npz",
    "npy": r"\.npy",
    "leaf": r"\.json",
    "txt": r"\.txt",
}


def _format(path: Path) -> str | None:
    return next(
        (kind for kind, ending in _FORMATS.items() if re.search(f"{ending}$", path.name.lower())), None
    )


def open_source(name: str, skip_rows: int | None = None, *, resize: bool = True) -> Source:
    """Open a file, a folder, a glob or a named data set. `name:test` picks its test part."""
    part = "train"
    if name.endswith((":test", ":train")) and not os.path.exists(name):
        name, _, part = name.rpartition(":")
    path = Path(name)
    if path.is_dir():
        return _folder(path, part, skip_rows, resize)
    if path.exists():
        return _files([path], path.parent, part, skip_rows)
    if name.lower() == "digits" and part == "train":
        from sklearn.datasets import load_digits

        digits = load_digits()
        return labelled(ArrayRows(digits.images.astype(np.float32)), digits.target)
    if name.lower() in REMOTES:
        files = fetch(name.lower())
        return _files(files, files[0].parent, part, skip_rows)
    if files := sorted(Path(match) for match in glob.glob(name, recursive=True) if os.path.isfile(match)):
        return _files(files, Path(os.path.commonpath([file.parent for file in files])), part, skip_rows)
    raise FedSkewError(
        f"There is no file or folder {name}. The data sets known by name are {listed(['digits', *REMOTES])}."
    )


def _folder(folder: Path, part: str, skip_rows: int | None, resize: bool) -> Source:
    if (manifest := read_manifest(folder)) is not None:
        entries = [
            (client["name"], folder / file)
            for client in manifest["clients"]
            for file in client["files"].values()
        ]
        source = _files(
            [file for _, file in entries], folder, "train", skip_rows, [name for name, _ in entries]
        )
        return replace(source, label=source.label or manifest["label"])
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        if parent != str(folder) and any(name.lower().endswith(IMAGE_ENDINGS) for name in names):
            return read_image_folder(folder, resize)
        files += [
            Path(parent, name) for name in names if not name.startswith((".", "_")) and name != MANIFEST
        ]
    kinds = {kind: [file for file in sorted(files) if _format(file) == kind] for kind in _FORMATS}
    # Notes and settings often lie beside the data, so .txt and .json count only where nothing else does.
    tables = [kind for kind in ("parquet", "csv", "jsonl", "npz") if kinds[kind]]
    if len(tables) > 1 and not kinds["idx"] and not kinds["cifar"]:
        raise FedSkewError(
            f"{folder} holds files of several formats: {listed(tables)}. Choose with a pattern, such as "
            f"'{folder}/*.{tables[0]}'."
        )
    chosen = next((found for found in kinds.values() if found), None)
    return _files(chosen, folder, part, skip_rows) if chosen else read_image_folder(folder, resize)


def _files(
    files: Sequence[Path], root: Path, part: str, skip_rows: int | None, names: Sequence[str] = ()
) -> Source:
    """Files of one format. A file's client is the first step of its path below `root`."""
    kind = _format(files[0])
    if kind is None or any(_format(file) != kind for file in files):
        raise FedSkewError(
            f"fedskew cannot tell the format of {listed(map(str, files), 3)}. It reads .csv, .tsv, .parquet, "
            ".jsonl, .npy, .npz and LEAF's .json, one format at a time. Save a spreadsheet as CSV."
        )
    steps = [file.relative_to(root).parts for file in files]
    names = names or [step[0] if len(step) > 1 else Path(step[0].removesuffix(".gz")).stem for step in steps]
    if kind == "idx":
        return read_idx_files(files, part)
    if kind == "cifar":
        return read_cifar(files[0] if files[0].suffix == ".gz" else files[0].parent, part)
    if kind == "npz":
        return read_npz(files, part, names)
    if part == "test":
        raise FedSkewError(
            f"{files[0]} has no test part. `:test` is for IDX folders, CIFAR-10 and .npz files."
        )
    if kind == "leaf":
        return read_leaf(files)
    if kind == "npy":
        if len(files) > 1:
            raise FedSkewError(
                f"{root} holds several .npy files. Give the one with the labels, or put x and y in one .npz."
            )
        return read_npy(files[0])
    table: Table
    if kind == "parquet":
        table = ParquetTable(files)
        lengths = table.lengths
    else:
        table, lengths = read_json_lines(files) if kind == "jsonl" else read_delimited(files, skip_rows)
    return Source(table, client=repeated(names, lengths) if len(files) > 1 else None)
