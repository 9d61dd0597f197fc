"""Data sets by name: downloaded once, checksummed and cached."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pooch
from rich.console import Console
from rich.progress import DownloadColumn, Progress

from fedskew.core.errors import FedSkewError
from fedskew.core.files import sibling

# Pooch waits one second, and then two.
_RETRIES = 2


@dataclass(frozen=True)
class Remote:
    """Where a data set is published, and its publishers' MD5 sum for each file."""

    url: str
    checksums: dict[str, str]


REMOTES = {
    "mnist": Remote(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        {
            "train-images-idx3-ubyte.gz": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "train-labels-idx1-ubyte.gz": "d53e105ee54ea40749a09fcbcd1e9432",
            "t10k-images-idx3-ubyte.gz": "9fb629c4189551a2d022fa330f9573f3",
            "t10k-labels-idx1-ubyte.gz": "ec29112dd5afa0611ce80d1b7f02629c",
        },
    ),
    "fashion-mnist": Remote(
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        {
            "train-images-idx3-ubyte.gz": "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "train-labels-idx1-ubyte.gz": "25c81989df183df01b3e8a0aad5dffbe",
            "t10k-images-idx3-ubyte.gz": "bef4ecab320f06d8554ea6380940ec79",
            "t10k-labels-idx1-ubyte.gz": "bb300cfdad3c16e7a12a480ee83cd310",
        },
    ),
    "cifar10": Remote(
        "https://www.cs.toronto.edu/~kriz/", {"cifar-10-binary.tar.gz": "c32a1d4ab5d03f1284b67883e8d87530"}
    ),
}


class _Bar:
    """What Pooch expects of a progress bar, on top of Rich."""

    def __init__(self, progress: Progress, name: str) -> None:
        self._progress, self.total = progress, 0
        self._task = progress.add_task(name, visible=False)

    def update(self, count: int) -> None:
        self._progress.start()
        self._progress.update(self._task, advance=count, total=self.total or None, visible=True)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop()


def _as_any_new_file(path: str, action: str, cache: object) -> str:
    """Pooch downloads to a private temporary file. Others who share the cache must be able to read it."""
    if action != "fetch":
        probe = sibling(Path(path), "mode")
        probe.touch()
        shutil.copymode(probe, path)
        probe.unlink()
    return path


def fetch(name: str) -> list[Path]:
    """The data set's files in the cache. FEDSKEW_CACHE moves the cache, and FEDSKEW_MIRROR the source."""
    remote = REMOTES[name]
    folder = Path(os.environ.get("FEDSKEW_CACHE") or pooch.os_cache("fedskew")) / name
    mirror = os.environ.get("FEDSKEW_MIRROR")
    url = f"{mirror.rstrip('/')}/{name}/" if mirror else remote.url
    pooch.get_logger().setLevel("WARNING")
    way_out = (
        f"If you have the files ({', '.join(remote.checksums)}), pass their folder in place of the name."
    )
    for file, checksum in remote.checksums.items():
        bar = _Bar(
            Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True)), file
        )
        try:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=30)
            cache = pooch.create(folder, url, registry={file: f"md5:{checksum}"}, retry_if_failed=_RETRIES)
            cache.fetch(file, _as_any_new_file, downloader)
        except OSError as error:
            raise FedSkewError(
                f"Could not download {url}{file} to {folder} ({type(error).__name__}). {way_out}"
            ) from None
        except ValueError:
            raise FedSkewError(
                f"{url}{file} does not have the published checksum, and was discarded. {way_out}"
            ) from None
        finally:
            bar.close()
    return [folder / file for file in remote.checksums]
