"""The training, validation and test parts of a source."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import TypeAlias

from fedskew.core.errors import FedSkewError, Notes
from fedskew.core.text import listed
from fedskew.data.source import PARTS, part_called

# Release 0.1.0 joined the parts of a table in the order of their paths. Its splits still address that.
BY_PATH = "by path"

Steps: TypeAlias = tuple[str, ...]


def split_off_part(source: str) -> tuple[str, str | None]:
    """A source's name, and the part that an ending such as :test asks for."""
    name, _, word = source.rpartition(":")
    part = "all" if word.lower() == "all" else part_called(word)
    return (name, part) if name and part and not os.path.exists(source) else (source, None)


@lru_cache(maxsize=4096)
def part_named(name: str) -> str | None:
    """The part that a word in a name stands for, as in train-00000.parquet, x_test or KDDTrain."""
    found = set(map(part_called, re.findall(r"[tT]10[kK]|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))) - {None}
    return found.pop() if len(found) == 1 else None


def wanted_parts(where: object, present: Collection[str], part: str | None, notes: Notes) -> list[str]:
    """The parts to read, out of those that a source has. One that has none counts as a training part."""
    ordered = [name for name in PARTS if name in present]
    if part is None and len(ordered) == 1:
        return ordered
    if part == "all" and len(ordered) > 1:
        return ordered
    if (part or "train") not in (ordered or ["train"]):
        has = f"Its parts are {listed(ordered)}." if len(ordered) > 1 else "It does not come in parts."
        raise FedSkewError(f"{where} has no part :{part or 'train'}. {has}")
    if part is None and ordered:
        others = ", ".join(f":{name}" for name in ordered[1:])
        notes.tell(f"Took the part :train of {where}. For other rows, add {others} or :all to its name.")
    return [part or "train"]


def files_by_part(files: Sequence[Steps], in_names: bool) -> dict[str | None, list[tuple[Steps, Steps]]]:
    """Each part's files, as their steps with and without the folder that names the part.

    A class called train or a client called dev is no part, so most of what the source holds must be named so.
    """
    found: dict[str | None, list[tuple[Steps, Steps]]] = defaultdict(list)
    named, others = set(), set()
    for steps in files:
        telling = steps if in_names else steps[:-1]
        depth = next((j for j, step in enumerate(telling) if part_named(step)), None)
        if depth is None:
            found[None].append((steps, steps))
            others.add(steps[0])
        else:
            rest = steps if depth == len(steps) - 1 else steps[:depth] + steps[depth + 1 :]
            found[part_named(steps[depth])].append((steps, rest))
            named.add(steps[: depth + 1])
    if len(set(found) - {None}) > 1:
        real = len(named) >= len(others) and ("train" in found or not others)
    else:
        real = in_names and not others
    return dict(found) if real else {None: [(steps, steps) for steps in files]}
