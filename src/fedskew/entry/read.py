"""read()."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fedskew.core.checks import check_choice, check_flag
from fedskew.core.errors import FedSkewError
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
) -> Source:
    """Open any source of the command line, or say what the columns of data in memory are.

    Parameters
    ----------
    source
        A file, a folder, a glob, or "digits", "mnist", "fashion-mnist" or "cifar10". An ending ":train",
        ":val", ":test" or ":all" chooses among its parts. Or anything that `partition` takes as data.
    label : str, optional
        The label column, unless the format says which that is.
    encoding : str, optional
        That of a text file, if not UTF-8.
    names : list of str, optional
        The columns' names, for a table without a header.
    features, ignore : list of str, optional
        The columns that are features, or those that are not.
    kinds : dict, optional
        For some columns, "number", "category", "text", "image" or "vector", in place of a guess.
    unlabelled : bool, optional
        Whether the label -1 marks rows without a label. By default the labels decide.
    skip_rows, skip_footer : int
        The lines above a table's header, and those below its last row.
    sheet : str, optional
        The sheet of a workbook.

    Returns
    -------
    Source
        For `partition`, `Partition.bind`, `diagnose` and `export`. Its `notes` tell what was guessed.

    Raises
    ------
    FedSkewError
        If the files are damaged, or could be read in several ways.

    Examples
    --------
    >>> data = fs.read("digits")
    >>> fs.partition(data, fs.Dirichlet(0.5), clients=4, sizes=fs.Equal()).bind(data)[3][0].shape
    (449, 8, 8)
    """
    if isinstance(source, str | os.PathLike):
        from fedskew.formats.base import Options
        from fedskew.formats.open import open_source

        source = open_source(
            source, Options(encoding, names and _listed(names), skip_rows, skip_footer, sheet)
        )
    elif encoding or names or skip_rows or skip_footer or sheet:
        raise FedSkewError(
            "encoding, names, skip_rows, skip_footer and sheet are for files, not for data in memory."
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
        data = replace(
            data, known=data.known.saying(columns, kind=kind, shifted=kind not in ("category", "text"))
        )
    if unlabelled is not None and data.known.label is not None:
        check_flag("unlabelled", unlabelled)
        data = replace(data, known=data.known.saying([data.known.label], unlabelled=bool(unlabelled)))
    return Source(data)


def _listed(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))
