"""Where a file is: on disk, or at a URL of any file system that fsspec knows.

A URL becomes a `upath.UPath`. It is annotated as a `Path`, whose methods it has, but the operating system
cannot open it. So a library gets `path.open("rb")`, or else `on_disk(path)`.
"""

import errno
import glob
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import takewhile
from pathlib import Path
from traceback import walk_tb
from typing import Any, TypeAlias, TypeVar, cast

from fedskew.core.errors import FedSkewError

PathLike: TypeAlias = str | os.PathLike[str]
Stamp: TypeAlias = tuple[int, object]
Item = TypeVar("Item")
Done = TypeVar("Done")

_URL = re.compile(r"(\w+::)*[A-Za-z][\w+.-]+://")
# A password before the host, or a query such as a signature. A lone question mark is a wildcard.
_SECRET = re.compile(r"(?<=://)[^/@\s]*:[^@\s]*@|\?[^/=\s]+=\S*")
# On the web there are no wildcards, and a user's name may be a token.
_WEB_SECRET = re.compile(r"(?i)(https?://)(?:[^/@\s]*@|([^?\s]*)\?\S*)")
# What fsspec's drivers call a value that changes with a file's content, the most exact first.
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "mtime", "LastModified", "created")
# A store takes long to answer, and answers many at once.
REQUESTS_AT_ONCE = 16


def is_remote(path: object) -> bool:
    """Whether this is a path that only fsspec can open."""
    upath = sys.modules.get("upath")
    return upath is not None and isinstance(path, upath.UPath) and not isinstance(path, Path)


def is_path(given: object) -> bool:
    """Whether this names a file or a folder, as opposed to being data."""
    return isinstance(given, str | os.PathLike) or is_remote(given)


def is_url(given: object) -> bool:
    """Whether `location` would ask a store."""
    return is_remote(given) or (isinstance(given, str) and _URL.match(given) is not None)


def location(given: PathLike) -> Path:
    """The path that a user means. A URL's store must answer, and what was known of it is forgotten."""
    if not is_url(given):
        return Path(given)
    if _without_secrets(str(given)) != str(given):
        raise FedSkewError(
            "A URL may not hold a password or a query, since messages would show it. Give credentials "
            "where the store's own library looks for them, or in fsspec's configuration."
        )
    if re.search(r"[^:/]//", str(given)):
        raise FedSkewError(
            f"{given} has two slashes in a row, which stores read in different ways. Give one."
        )
    path = _with_driver(given)
    if path.protocol in ("file", "local"):
        return Path(path.path)
    # Asked whether a file exists, most drivers would answer a refusal with no.
    with reaching(path), suppress(FileNotFoundError):
        path.fs.invalidate_cache()
        path.fs.info(path.path)
    return cast(Path, path)


def _with_driver(url: PathLike) -> Any:
    import fsspec
    from upath import UPath

    for protocol in re.findall(r"(?:^|(?<=::))([\w+.-]+)(?=::|://)", str(url)):
        try:
            fsspec.get_filesystem_class(protocol.lower())
        except ImportError as error:
            library = (getattr(error.__cause__, "name", None) or protocol).partition(".")[0]
            raise ImportError(
                f"{protocol}:// needs {library}, which is not installed. Install it with: "
                f"pip install {library}"
            ) from None
        except ValueError:
            raise FedSkewError(
                f"There is no file system {protocol}://, as there is s3:// or gs://."
            ) from None
    with reaching(url):
        return url if is_remote(url) else UPath(url)


def _without_secrets(text: str) -> str:
    return _WEB_SECRET.sub(r"\1\2", _SECRET.sub("", text))


def cause_of(error: BaseException) -> str:
    """The first line of a library's error, without the secrets that a URL in it may have."""
    line = (str(error).strip().splitlines() or [type(error).__name__])[0]
    return _without_secrets(line)[:300].rstrip(".")


@contextmanager
def reaching(path: object) -> Iterator[None]:
    """Turn whatever the driver of a URL's store raises into one message. Other errors stay as they are."""
    try:
        yield
    except (FedSkewError, ImportError, Warning, MemoryError):
        raise
    except Exception as error:
        if not is_url(path) or not _came_from_a_driver(error):
            raise
        cause = f"{type(error).__name__}: {cause_of(error)}"
        raise FedSkewError(f"The store of {path} failed or refused. {cause}.") from None


def _came_from_a_driver(error: Exception) -> bool:
    """A remote path's methods are called all over, but they and this module's functions lead to a driver."""
    frames = (frame for frame, _ in walk_tb(error.__traceback__))
    callers = (frame for frame in frames if frame.f_code.co_name not in ("reaching", "for_each"))
    return any(
        frame.f_globals.get("__name__", "").startswith(("fsspec", "upath", __name__)) for frame in callers
    )


def in_store(path: Path) -> tuple[Any, str]:
    """A remote path's fsspec file system, and its name there."""
    remote = cast(Any, path)
    return remote.fs, remote.path


def for_each(work: Callable[[Item], Done], items: Sequence[Item], near: Path | None) -> list[Done]:
    """The work's outcome for each item. If it asks the store of `near`, several requests run at once."""
    if not is_remote(near) or len(items) < 2:
        return list(map(work, items))
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as threads:
        return list(threads.map(work, items))


def stamp(path: Path) -> Stamp | None:
    """A file's size, and what else changes when it is written. None if it is missing."""
    return stamps([path])[path]


def stamps(paths: Sequence[Path]) -> dict[Path, Stamp | None]:
    """The `stamp` of files in one place. A driver may answer for many from one fresh listing."""
    if paths and is_remote(paths[0]):
        in_store(paths[0])[0].invalidate_cache()
    return dict(zip(paths, for_each(_known_stamp, paths, paths[0] if paths else None), strict=True))


def _known_stamp(path: Path) -> Stamp | None:
    with reaching(path), suppress(FileNotFoundError, NotADirectoryError):
        if not is_remote(path):
            status = path.stat()
            return status.st_size, status.st_mtime_ns
        store, name = in_store(path)
        info = store.info(name)
        return info["size"], next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
    return None


def files_below(folder: Path) -> list[tuple[str, ...]]:
    """The steps to every file below a folder, as they are now."""
    if not is_remote(folder):
        return sorted(path.relative_to(folder).parts for path in folder.rglob("*") if not path.is_dir())
    store, name = in_store(folder)
    with reaching(folder):
        store.invalidate_cache()
        try:
            found = store.find(name)
        except FileNotFoundError:
            return []
    return _steps_below(folder, found)


def _steps_below(folder: Path, found: Iterable[str]) -> list[tuple[str, ...]]:
    name = in_store(folder)[1]
    start = name.strip("/") + "/" if name.strip("/") else ""
    inside = (each.lstrip("/") for each in found if not each.endswith("/"))
    return sorted(tuple(each.removeprefix(start).split("/")) for each in inside if each.startswith(start))


def matching(pattern: Path) -> list[Path]:
    """The files of a pattern. They are sorted by their steps, since paths ignore letter case on Windows."""
    if not is_remote(pattern):
        found = (Path(match) for match in glob.glob(str(pattern), recursive=True) if os.path.isfile(match))
        return sorted(found, key=lambda path: path.parts)
    root, (store, name) = before_wildcards(pattern), in_store(pattern)
    with reaching(pattern):
        matches = [each for each, info in store.glob(name, detail=True).items() if info["type"] == "file"]
    # As on disk, a wildcard matches no hidden name.
    asked = sum(step.startswith(".") for step in pattern.parts[len(root.parts) :])
    below = _steps_below(root, matches)
    return [root.joinpath(*steps) for steps in below if sum(s.startswith(".") for s in steps) <= asked]


def before_wildcards(pattern: Path) -> Path:
    """The folder that stands before a pattern's first wildcard."""
    return next(path for path in (pattern, *pattern.parents) if not set(str(path)) & set("*?["))


def common_folder(paths: Sequence[Path]) -> Path:
    """The deepest folder that holds all these files."""
    levels = zip(*(path.parts[:-1] for path in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return paths[0].parents[len(paths[0].parts) - shared - 1]


def read_range(path: Path, start: int, stop: int) -> bytes:
    """Some bytes of a file, in one request."""
    if is_remote(path):
        store, name = in_store(path)
        with reaching(path):
            return bytes(store.cat_file(name, start=start, end=stop))
    with path.open("rb") as file:
        file.seek(start)
        return file.read(stop - start)


def on_disk(path: Path) -> Path:
    """The file itself, or a copy of the same name that lasts until the program ends."""
    if not is_remote(path):
        return path
    if (version := _known_stamp(path)) is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    return _copy(path, version)


@cache
def _copies() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="fedskew-")


@cache
def _copy(path: Path, version: Stamp) -> Path:
    copy = Path(tempfile.mkdtemp(dir=_copies().name), path.name)
    with reaching(path), path.open("rb") as source, copy.open("wb") as target:
        shutil.copyfileobj(source, target)
    return copy


def send(file: Path, target: Path) -> None:
    """Copy a file into a store, from disk or from within that store. It appears whole or not at all."""
    store, name = in_store(target)
    copy = (
        partial(store.cp_file, in_store(file)[1]) if is_remote(file) else partial(store.put_file, str(file))
    )
    with reaching(target):
        try:
            copy(name)
        except FileNotFoundError:
            # Some stores have real folders. The topmost is never made, since it may be a bucket.
            if not store.isdir(in_store(target.parents[-1])[1]):
                raise
            store.makedirs(in_store(target.parent)[1], exist_ok=True)
            copy(name)


def remove(files: Sequence[Path]) -> None:
    """Remove files from a store, if they are there. Their names are no patterns."""

    def one(file: Path) -> None:
        store, name = in_store(file)
        with reaching(file), suppress(FileNotFoundError):
            store.rm_file(name)

    for_each(one, files, files[0] if files else None)


def make_folder(folder: Path) -> None:
    """Make a folder if it is missing. A store needs none, and its driver might create a bucket."""
    if not is_remote(folder):
        folder.mkdir(parents=True, exist_ok=True)
