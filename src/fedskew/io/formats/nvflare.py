"""The layout of NVFlare's examples: a file of row numbers for each site. `load` reads it back."""

import json

from fedskew.core.errors import FedSkewError
from fedskew.core.text import option
from fedskew.data.data import Data
from fedskew.io.formats.base import Writer
from fedskew.io.formats.npy import npy_content
from fedskew.splitting.site_files import COUNTS_LINE, SITES_LINE, SUMMARY, site_file
from fedskew.splitting.state import State


def _check(state: State, data: Data) -> None:
    if state.recipe is not None and state.recipe.shifts:
        raise FedSkewError(
            "NVFlare's site files hold only row numbers, so the shifts would be lost. Split without them, or "
            f"use {option('format', 'npz')}."
        )
    if data.table.order is not None:
        raise FedSkewError(
            "This dataset has been shuffled or filtered, so the sites would find other rows under these "
            f"numbers. Split it in its own order, and filter with {option('keep')}."
        )
    if data.origin.parts not in ((), ("train",)):
        data.notes.warn(
            f"The row numbers address the source's {' and then '.join(data.origin.parts)} rows, but "
            "NVFlare's examples look them up in the training set. Load the same rows at the sites."
        )
    if state.unseen is not None and state.unseen.any():
        data.notes.warn(
            "NVFlare trains on every site, unseen or not. Select the seen ones to keep those out."
        )
    if state.public is not None:
        data.notes.warn("NVFlare has no place for the public rows, so only the clients' are exported.")


def _summary(state: State) -> str:
    """The counts are those of the training rows. As in the examples, their sites are numbered from 0."""
    first_line = f"{SITES_LINE}{state.clients} \n"
    if state.target.kind != "classes":
        return first_line
    labels = state.target.values.tolist()
    sites = state.only("train").occupied.pairs()
    counts = {site: {str(labels[c]): rows for c, rows in pairs} for site, pairs in enumerate(sites)}
    return f"{first_line}{COUNTS_LINE}\n{json.dumps(counts)}"


def _files(state: State, data: Data) -> dict[str, bytes]:
    _check(state, data)
    files = {SUMMARY: _summary(state).encode()}
    for part in dict.fromkeys(("train", *state.parts)):
        for client, rows in enumerate(state.only(part).rows):
            files[site_file(client, part)] = npy_content(rows)
    return files


WRITER = Writer(None, "", decodes=False, read_as="", side_files=_files)
