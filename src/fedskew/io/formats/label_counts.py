"""The label counts that PFLlib and FL-bench write beside their splits. The splits themselves are pickles."""

from pathlib import Path
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.files import read_json, reading
from fedskew.io.formats.flbench import STATS
from fedskew.io.formats.pfllib import CONFIG, COUNTS_KEY


def read_label_counts(path: Path) -> tuple[dict[int, dict[Any, int]], str] | None:
    """{client: {label: rows}} and whose file that is, if the path is such a file or its folder."""
    path = path.with_name(STATS) if path.name in ("partition.pkl", "args.json") else path
    for file in (path / CONFIG, path / STATS) if path.is_dir() else (path,):
        if not file.is_file() or file.suffix.lower() != ".json" or not _mentions_counts(file):
            continue
        content = read_json(file)
        with reading(file, "the label counts of PFLlib or FL-bench"):
            if COUNTS_KEY in content:
                return dict(enumerate(map(dict, content[COUNTS_KEY]))), f"PFLlib's {file.name}"
            _check_same_split(file, sum(map(str.isdecimal, content)))
            return {
                int(key): _of_client(each, file) for key, each in content.items() if key.isdecimal()
            }, f"FL-bench's {file.name}"
    return None


def _check_same_split(stats: Path, clients: int) -> None:
    """Someone may have copied another split's partition.pkl and args.json here."""
    args = stats.with_name("args.json")
    if args.is_file() and (said := read_json(args).get("client_num", clients)) != clients:
        raise FedSkewError(
            f"{stats} has {clients:,} clients, and {args} {said}. They are of different splits."
        )


def _mentions_counts(file: Path) -> bool:
    """Whether a file starts as one of these does. It may be large, and something else."""
    with file.open("rb") as stream:
        start = b"".join(stream.read(1000).split())
    return COUNTS_KEY.replace(" ", "").encode() in start or start.startswith(b'{"0":{"x":')


def _of_client(entry: dict[str, Any], file: Path) -> dict[Any, int]:
    counts = entry["y" if "y" in entry else "class space"]
    if sum(counts.values()) != entry["x"]:
        raise FedSkewError(
            f"In {file}, a client's labels do not add up to its rows. Load partition.pkl yourself if you "
            "trust it, and pass its data_indices to fs.Partition.from_indices."
        )
    return {int(label) if label.isdecimal() else label: rows for label, rows in counts.items()}
