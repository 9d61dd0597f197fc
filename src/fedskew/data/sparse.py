"""Sparse rows, as SciPy matrices and as Arrow structs of size, indices and values."""

from typing import Any

import numpy as np

from fedskew.core.arrays import Cells
from fedskew.core.errors import FedSkewError

_FIELDS = ["size", "indices", "values"]


def is_sparse(cells: Any) -> bool:
    """Whether this is a SciPy sparse matrix or array."""
    return hasattr(type(cells), "tocsr")


def is_sparse_type(kind: Any) -> bool:
    """Whether an Arrow type is that of `sparse_to_arrow`."""
    return getattr(kind, "num_fields", 0) == 3 and [kind.field(j).name for j in range(3)] == _FIELDS


def sparse_to_arrow(matrix: Any) -> Cells:
    """A struct for each row of a CSR matrix."""
    import pyarrow as pa

    lists = [
        pa.ListArray.from_arrays(matrix.indptr, a) for a in (matrix.indices.astype(np.int32), matrix.data)
    ]
    return pa.StructArray.from_arrays([np.full(matrix.shape[0], matrix.shape[1], np.int32), *lists], _FIELDS)


def sparse_from_arrow(cells: Cells) -> Any:
    """Undo `sparse_to_arrow`."""
    import pyarrow.compute as pc
    from scipy.sparse import csr_array

    size, indices, values = (pc.struct_field(cells, name) for name in _FIELDS)
    ends = np.cumsum(np.asarray(pc.list_value_length(indices).fill_null(0)))
    content = np.array(pc.list_flatten(values)), np.array(pc.list_flatten(indices)), np.append(0, ends)
    try:
        matrix = csr_array(content, shape=(len(cells), pc.max(size).as_py() or 0))
        matrix.check_format()
    except ValueError as error:
        raise FedSkewError(f"A column of sparse rows is damaged: {error}.") from None
    return matrix
