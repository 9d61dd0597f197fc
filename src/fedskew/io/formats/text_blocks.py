"""A text file as blocks of whole records in UTF-8, however it is packed or encoded."""

import codecs
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import read_range
from fedskew.core.text import option
from fedskew.io.formats.streamed import Piece

# Text is read and parsed in blocks of about this size.
BLOCK_BYTES = 8 << 20
# Without a limit, a quote that is never closed would bring the rest of a file into memory.
_LONGEST_RECORD = 256 << 20
_PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".lz4": "lz4", ".zst": "zstd"}


@dataclass(frozen=True)
class Block:
    """Some bytes of a file's text, and the number of rows in them."""

    start: int
    stop: int
    rows: int


@dataclass(frozen=True)
class TextFile:
    """A file, and the encoding that the user has named for it."""

    path: Path
    encoding: str | None

    @cached_property
    def _codec(self) -> str:
        name = codecs.lookup(self.encoding or "utf-8").name.removesuffix("-sig")
        if name in ("utf-16", "utf-32"):
            # Read bit by bit, these need a mark of their byte order.
            with self._unpacked() as stream:
                marks = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
                return name if stream.read(4).startswith(marks) else f"{name}-le"
        return name

    @property
    def is_plain(self) -> bool:
        """Whether its bytes are its text, so that a block can be read without those before it."""
        return self.path.suffix.lower() not in _PACKINGS and self._codec == "utf-8"

    @contextmanager
    def _unpacked(self) -> Iterator[Any]:
        with reading(self.path, "text"), self.path.open("rb") as file:
            packing = _PACKINGS.get(self.path.suffix.lower())
            yield pa.CompressedInputStream(pa.PythonFile(file, "r"), packing) if packing else file

    @contextmanager
    def _text(self) -> Iterator[Any]:
        with self._unpacked() as stream:
            try:
                if self._codec == "utf-8":
                    yield stream
                else:
                    native = stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")
                    yield pa.transcoding_input_stream(native, self._codec, "utf-8")
            except UnicodeError:
                raise FedSkewError(
                    f"{self.path} is not {self.encoding or 'UTF-8'} text. If it is text, name its encoding "
                    f"with {option('encoding')}, such as latin-1, cp1252, gbk or utf-16."
                ) from None

    def chunks(self) -> Iterator[bytes]:
        """The text, cut anywhere. Fails if it is none."""
        decoder = codecs.getincrementaldecoder("utf-8")()
        with self._text() as stream:
            while chunk := stream.read(BLOCK_BYTES):
                if decoder.getstate()[0] or not chunk.isascii():
                    decoder.decode(chunk)
                if b"\0" in chunk:
                    raise UnicodeError
                yield chunk
            decoder.decode(b"", final=True)

    def opening(self) -> tuple[int, bytes, Iterator[bytes]]:
        """Where the text starts after any byte order mark, its first chunk from there, and the others."""
        chunks = self.chunks()
        first = next(chunks, b"")
        start = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
        return start, first[start:], chunks

    def cut(
        self, start: int, chunks: Iterable[bytes], last_end: Callable[[bytes], int]
    ) -> Iterator[tuple[int, bytes]]:
        """Blocks of whole records, with their starts. `last_end` finds where the last one ends, or 0."""
        waiting, tried = b"", 0
        for chunk in chunks:
            # A long record is searched for its end only each time that it has doubled.
            end = last_end(waiting) if len(waiting) > 2 * tried else None
            if end:
                yield start, waiting[:end]
                start, waiting, tried = start + end, waiting[end:], 0
            elif end == 0 and (tried := len(waiting)) > _LONGEST_RECORD:
                raise FedSkewError(
                    f"In {self.path}, the record that starts with {waiting[:40].decode(errors='ignore')!r} "
                    f"is longer than {_LONGEST_RECORD >> 20} MB. Look for a quote that is never closed."
                )
            waiting += chunk
        yield start, waiting

    def read(self, blocks: Sequence[Block]) -> Iterator[bytes]:
        """The text of ascending blocks."""
        if self.is_plain:
            yield from (read_range(self.path, block.start, block.stop) for block in blocks)
            return
        with self._text() as stream:
            place = 0
            for block in blocks:
                for start in range(place, block.start, BLOCK_BYTES):
                    stream.read(min(BLOCK_BYTES, block.start - start))
                yield stream.read(block.stop - block.start)
                place = block.stop


@dataclass(frozen=True)
class TextPiece(Piece):
    """Its parts are blocks of a text file."""

    encoding: str | None

    @property
    def file(self) -> TextFile:
        """The file's text."""
        return TextFile(self.path, self.encoding)

    @abstractmethod
    def parsed(self, content: bytes, block: Any, names: Sequence[str]) -> Any:
        """A block's rows, with these columns."""

    def stored(self, names: Sequence[str]) -> Iterator[Any]:
        if not names:
            yield from (pa.table({"": pa.nulls(block.rows)}).select([]) for block in self.parts)
            return
        for block, content in zip(self.parts, self.file.read(self.parts), strict=True):
            table = self.parsed(content, block, names)
            if len(table) != block.rows:
                raise FedSkewError(
                    f"{self.path} changed while it was in use. Open it again once it is at rest."
                )
            yield table
