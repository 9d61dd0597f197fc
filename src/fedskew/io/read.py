"""read(). What it needs beyond NumPy is imported when it is called."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedskew.core.checks import check_choice, check_flag
from fedskew.core.errors import FedSkewError
from fedskew.core.locations import is_path
from fedskew.data.arguments import open_data, with_features, with_role
from fedskew.data.schema import ARRAY_KINDS, Kind
from fedskew.data.source import Source


def read(
    source: Any,
    label: str | None = None,
    *,
    encoding: str | None = None,
    names: Sequence[str] | None = None,
    features: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    kinds: Mapping[str, Kind] | None = None,
    unlabelled: bool | None = None,
    skip_rows: int = 0,
    skip_footer: int = 0,
    sheet: str | None = None,
    format: str | None = None,
) -> Source:
    """Open data from files, or say how to treat the columns of data in memory.

    Parameters
    ----------
    source : str, path, table or dataset
        A file, a folder, a pattern such as `"events/*.parquet"`, or one of the names "digits", "mnist",
        "fashion-mnist" and "cifar10". The last three are downloaded on first use. Add ":train", ":val",
        ":test" or ":all" to choose a part, as in "mnist:test". You can also pass anything that `partition`
        takes as data. A path may be a URL such as `"s3://bucket/events"`, which is opened through fsspec.
    label : str, optional
        The name of the label column. It is not needed if the format says which one that is.
    encoding : str, optional
        The encoding of a text file, such as "latin-1", if it is not UTF-8.
    names : list of str, optional
        The names of the columns, for a table without a header. A file whose ending fedskew does not know is
        then read as a text table.
    features : list of str, optional
        The only columns to use as features.
    ignore : list of str
        Columns that are not features, such as a row id.
    kinds : dict, optional
        What some columns hold, in place of fedskew's guess, as in `{"zip": "category"}`. A kind is "number",
        "category", "text", "image" or "vector".
    unlabelled : bool, optional
        Whether the label -1 marks a row without a label. By default this is guessed from the labels. If it
        is True, a missing class label marks such a row too.
    skip_rows : int
        The number of lines to skip above the table's header.
    skip_footer : int
        The number of lines to skip below the table's last row.
    sheet : str, optional
        The name of the sheet to read from a workbook.
    format : str, optional
        The format of files whose names do not tell it, such as "libsvm", "csv" or "jsonl".

    Returns
    -------
    Source
        The data, ready for `partition`, `Partition.bind`, `diagnose` and `export`. Its `notes` say what was
        guessed.

    Raises
    ------
    FedSkewError
        If the files are missing or damaged, if a column that you name does not exist, or if you give an
        option for files, such as `sheet`, with data in memory.

    Notes
    -----
    In a text file that quotes its text, as R does, a bare `NA`, `NULL` or `\\N` is a missing value, and a
    quoted one is text. A header that is one cell short stands above row names, which are an index. Where
    other cells have decimal commas, `1.234` is 1234.

    A workbook gives the values that it stores, not what its sheets show: 123 formatted as `00123` is 123.
    Durations are seconds, and a cell that is merged over several rows holds for each. A formula gives its
    last saved result. Formulas that were never calculated are noticed only if they fill a whole column.

    `diagnose` and `summarize` read codes such as -99, -9999 and 999 as missing values, if they lie far
    outside the column's other values. Give the column the kind "number" to keep them.

    Examples
    --------
    >>> import fedskew as fs
    >>> digits = fs.read("digits")
    >>> part = fs.partition(digits, fs.Dirichlet(0.5), clients=4, sizes=fs.Equal())
    >>> x, y = part.bind(digits)[3]
    >>> x.shape
    (449, 8, 8)
    """
    if is_path(source):
        from fedskew.io.formats.base import Options
        from fedskew.io.sources import open_source

        names = _listed(names) if names else None
        source = open_source(source, Options(encoding, names, skip_rows, skip_footer, sheet), None, format)
    elif encoding or names or skip_rows or skip_footer or sheet or format:
        raise FedSkewError(
            "encoding, names, skip_rows, skip_footer, sheet and format are for files, not for data in memory."
        )
    data = open_data(source, label)
    if features is not None:
        data = with_features(data, _listed(features))
    data = with_role(data, _listed(ignore), "ignored")
    of_kind = defaultdict(list)
    for name, kind in (kinds or {}).items():
        check_choice(f"The kind of {name!r}", kind, ("number", "category", "text", *ARRAY_KINDS))
        of_kind[kind].append(data.table.find(name))
    for kind, columns in of_kind.items():
        shifted = kind not in ("category", "text")
        data = replace(data, known=data.known.saying(columns, kind=kind, kind_stated=True, shifted=shifted))
    if unlabelled is not None and data.known.label is not None:
        check_flag("unlabelled", unlabelled)
        data = replace(data, known=data.known.saying([data.known.label], unlabelled=bool(unlabelled)))
    return Source(data)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))
