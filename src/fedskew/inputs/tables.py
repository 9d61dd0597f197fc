"""pandas, Polars, Arrow and Hugging Face tables behind one small interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fedskew.core.errors import FedSkewError, warn
from fedskew.core.text import suggest
from fedskew.core.types import Array
from fedskew.inputs.arrays import as_column, is_a, is_number, is_text, plain_arrow
from fedskew.inputs.tensors import stack, tensor_type, to_tensor


class Table(ABC):
    """Named columns, each read only when asked for."""

    names: Sequence[str]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def raw(self, name: str) -> Any:
        """The Arrow column of exactly this name."""

    def take(self, rows: Array, names: Sequence[str]) -> Any:
        """Some rows and columns, as the kind of table that the user brought."""
        import pyarrow as pa

        return pa.table({name: self.raw(name).take(rows) for name in names})

    def class_names(self, name: str) -> Sequence[str] | None:
        """The names of an integer label column's values, if the table has them."""
        return None

    def is_numeric(self, name: str) -> bool:
        """Whether a column holds integers or floats."""
        return is_number(self.raw(name))

    def holds_arrays(self, name: str) -> bool:
        """Whether each cell of a column is an image, a tensor or a vector."""
        return False

    def arrays(self, rows: Array, name: str) -> Array:
        """Some cells of such a column, stacked."""
        return to_tensor(self.take(rows, [name])[name], name)

    def find(self, name: Any) -> str:
        """The column that a user means, whatever its letter case and outer spaces."""
        if str(name) in self.names:
            return str(name)
        alike = [n for n in self.names if n.strip().casefold() == str(name).strip().casefold()]
        if len(alike) != 1:
            raise self.no_column(str(name))
        return alike[0]

    def no_column(self, name: str) -> FedSkewError:
        """The error for a column that the table lacks."""
        return FedSkewError(f"The table has no column {name!r}.{suggest(name, self.names)}")

    def column(self, name: Any) -> Any:
        """A column as NumPy or Arrow values."""
        return as_column(self.raw(self.find(name)), f"values of column {name!r}")

    def feature(self, name: str) -> Any:
        """An Arrow column in which numbers and dates held as text are numbers and dates."""
        from fedskew.inputs.text import read_text

        column = plain_arrow(self.raw(self.find(name)))
        if not is_text(column):
            return column
        reading = read_text(column, name)
        if reading.remark:
            warn(reading.remark)
        return reading.column


class Frame(Table):
    """An eager data frame, through Narwhals."""

    def __init__(self, frame: Any) -> None:
        self._frame = frame
        self._keys = {str(name): name for name in frame.columns}
        self.names = list(self._keys)

    def __len__(self) -> int:
        return len(self._frame)

    def raw(self, name: str) -> Any:
        import pyarrow as pa

        series = self._frame.get_column(self._keys[name])
        try:
            return series.to_arrow()
        except pa.ArrowException:
            # A pandas column that mixes numbers and text.
            native = series.to_native()
            return pa.array(native.astype(str).where(native.notna()), from_pandas=True)

    def take(self, rows: Array, names: Sequence[str]) -> Any:
        places = [self.names.index(name) for name in names]
        return self._frame[rows, places].to_native()


class Hub(Table):
    """A Hugging Face `Dataset`, read through Arrow so that no image is decoded."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.names = dataset.column_names

    def __len__(self) -> int:
        return len(self.dataset)

    def raw(self, name: str) -> Any:
        # The public `dataset[name]` gathers a shuffled or filtered dataset one row at a time.
        column, indices = self.dataset.data.column(name), self.dataset._indices
        return column if indices is None else column.take(indices.column(0))

    def take(self, rows: Array, names: Sequence[str]) -> Any:
        return self.dataset.select_columns(list(names)).with_format("arrow")[rows.tolist()]

    def class_names(self, name: str) -> Sequence[str] | None:
        feature = self.dataset.features[name]
        return getattr(getattr(feature, "feature", feature), "names", None)

    def is_numeric(self, name: str) -> bool:
        return is_number(self.dataset.data.column(name)) and self.class_names(name) is None

    def holds_arrays(self, name: str) -> bool:
        return self.holds_images(name) or tensor_type(self.dataset.data.column(name).type) is not None

    def holds_images(self, name: str) -> bool:
        """Whether a column holds encoded images."""
        return type(self.dataset.features[name]).__name__ == "Image"

    def arrays(self, rows: Array, name: str) -> Array:
        if not self.holds_images(name):
            return super().arrays(rows, name)
        images = self.dataset.select_columns([name]).with_format(None)[rows.tolist()][name]
        return stack([np.asarray(image) for image in images])


class Chained(Table):
    """Tables one below the other. A column that is text in one and numbers in another is read as text."""

    def __init__(self, tables: Sequence[Table], names: Sequence[str]) -> None:
        self.tables, self.names = tables, names

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def raw(self, name: str) -> Any:
        import pyarrow as pa

        parts = [pa.table({"": plain_arrow(table.raw(table.find(name)))}) for table in self.tables]
        try:
            return pa.concat_tables(parts, promote_options="permissive")[0]
        except (pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.concat_tables([part.cast(pa.schema({"": pa.string()})) for part in parts])[0]


def as_table(data: Any) -> Table | None:
    """`data` as a table, or None if it is none."""
    if isinstance(data, Table):
        return data
    if is_a(data, "datasets", "DatasetDict"):
        raise FedSkewError(f"This holds the splits {list(data)}. Pass one, such as dataset['train'].")
    if is_a(data, "datasets", "IterableDataset") or is_a(data, "polars", "LazyFrame"):
        raise FedSkewError("A streamed or lazy table has no row numbers. Load or collect it first.")
    if is_a(data, "datasets", "Dataset"):
        return Hub(data)
    if isinstance(data, np.ndarray) and data.dtype.names:
        data = {name: data[name] for name in data.dtype.names}
    if not isinstance(data, Mapping) and not (hasattr(data, "columns") and hasattr(data, "shape")):
        return None
    import narwhals as nw
    import pyarrow as pa

    try:
        if isinstance(data, Mapping | pa.RecordBatch):
            data = pa.table(data)
        return Frame(nw.from_native(data, eager_only=True))
    except (pa.ArrowException, TypeError, ValueError) as error:
        raise FedSkewError(f"This cannot be read as a table: {error}") from None
