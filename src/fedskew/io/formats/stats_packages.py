"""The files of Stata, SPSS and SAS. pyreadstat reads them, and leaves out their declared missing codes."""

import codecs
import mmap
import re
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fedskew.core.arrays import Cells
from fedskew.core.errors import missing_extra
from fedskew.core.files import reading
from fedskew.core.locations import on_disk, reaching
from fedskew.core.text import listed, option
from fedskew.io.formats.base import Content, Files, Format, check_same_columns, stacked
from fedskew.io.formats.stats_dates import as_dates
from fedskew.io.formats.value_labels import LabelledFile, with_value_labels

_TYPES = {"string": pa.string(), "float": pa.float32()}
_CATALOG = ".sas7bcat"
# In Hebrew and Vietnamese for Windows, the library moves each cell's last letter to the next cell.
_GARBLED = ("WINDOWS-1255", "WINDOWS-1258", "cp1255", "cp1258")


def _kind(path: Path, package: str) -> str:
    """Which of a package's kinds of file this is, as the library calls it. The name may not tell."""
    with on_disk(path).open("rb") as file:
        start = file.read(13)
    if package == "SPSS":
        return "sav" if start.startswith(b"$FL") else "por"
    if package == "SAS":
        return "xport" if start == b"HEADER RECORD" else "sas7bdat"
    return "dta"


def _check_transport(path: Path) -> None:
    """A transport file does not count its rows, so the library takes whatever follows the header for some."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if len(content) % 80:
            raise ValueError("it is cut short")
        if len(re.findall(rb"HEADER RECORD\*{7}MEMB(?:ER|V8)", content)) > 1:
            raise ValueError("it holds several data sets, and each needs a file of its own")


def _parsed(path: Path, kind: str, files: Files, **options: Any) -> Any:
    try:
        import pyreadstat
    except ImportError as error:
        raise missing_extra("stats", "pyreadstat") from error
    # A portable file carries its own table of characters.
    if files.options.encoding and kind != "por":
        options["encoding"] = codecs.lookup(files.options.encoding).name.replace("_", "-")
    values, about = getattr(pyreadstat, f"read_{kind}")(str(on_disk(path)), output_format="dict", **options)
    if (encoding := options.get("encoding", about.file_encoding)) in _GARBLED:
        raise ValueError(f"pyreadstat garbles text in {encoding}. Save the file as UTF-8")
    return values, about


def _catalog(path: Path, files: Files) -> dict[str, Any]:
    """The labels of each SAS format, from the catalog of the same name, formats.sas7bcat or the only one."""
    with reaching(path.parent):
        beside = {
            file.stem.lower(): file for file in path.parent.iterdir() if file.suffix.lower() == _CATALOG
        }
    only = next(iter(beside.values())) if len(beside) == 1 else None
    if (catalog := beside.get(path.stem.lower(), beside.get("formats", only))) is None:
        if beside:
            files.notes.warn(
                f"Read {path.name} without value labels, as it lies beside the catalogs "
                f"{listed(sorted(beside))}. Call the right one {path.stem}{_CATALOG}."
            )
        return {}
    files.notes.tell(f"Took the value labels from {catalog}.")
    with reading(catalog, "a SAS catalog"):
        _, about = _parsed(catalog, "sas7bcat", files)
    return {_format_name(name): labels for name, labels in about.value_labels.items()}


def _format_name(shown_as: str | None) -> str:
    """A SAS format without its width, as $SEX for $sex6."""
    return (shown_as or "").rstrip("0123456789.").upper()


def _cells(values: Any, stored_as: str, package: str, shown_as: str) -> Cells:
    cells = pa.array(values, _TYPES.get(stored_as, pa.float64()), from_pandas=True)
    if stored_as == "string":
        return pc.if_else(pc.equal(cells, ""), None, cells)
    if (dates := as_dates(cells, package, shown_as)) is not None:
        return dates
    # SPSS and SAS have no integers.
    is_whole = pc.and_(pc.equal(cells, pc.floor(cells)), pc.less(pc.abs(cells), 2.0**53))
    return cells if pc.all(is_whole).as_py() is False else cells.cast(pa.int64())


def _file(path: Path, package: str, files: Files) -> LabelledFile:
    with reading(path, package):
        if (kind := _kind(path, package)) == "xport":
            _check_transport(on_disk(path))
    with reading(path, package, f"If its text is at fault, name the encoding with {option('encoding')}."):
        values, about = _parsed(path, kind, files, disable_datetime_conversion=True)
        shown, stored = about.original_variable_types, about.readstat_variable_types
        columns = {
            name: _cells(values[name], stored[name], package, shown[name] or "")
            for name in about.column_names
        }
        if not columns:
            raise ValueError("it has no columns")
    labels = about.variable_value_labels
    if package == "SAS":
        catalog = _catalog(path, files)
        formats = {name: _format_name(shown[name]) for name in columns}
        labels = {name: catalog[form] for name, form in formats.items() if form in catalog}
    return LabelledFile(pa.table(columns), labels)


def _read(package: str, files: Files) -> Content:
    read = [_file(path, package, files) for path in files.paths]
    for path, file in zip(files.paths, read, strict=True):
        check_same_columns(files.paths[0], read[0].table.column_names, path, file.table.column_names)
    return stacked(with_value_labels(read, files.notes), package)


def _format(package: str, ending: str) -> Format:
    return Format(package.lower(), package, ending, 4, partial(_read, package), options=("encoding",))


STATA = _format("Stata", r"\.dta")
SPSS = _format("SPSS", r"\.(sav|zsav|por)")
SAS = _format("SAS", r"\.(sas7bdat|xpt)")
