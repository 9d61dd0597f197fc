"""What a cluster's workers must reach, and what is sent to them instead."""

from dataclasses import replace
from pathlib import Path

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import Stamp, is_remote, on_disk
from fedskew.data.data import Data, Origin
from fedskew.data.images import with_images
from fedskew.data.table import Records
from fedskew.io.export_draft import SIGN, Draft
from fedskew.io.workers import Workers


def check_shared(draft: Draft, workers: Workers) -> None:
    """Fail unless every worker sees the draft."""
    draft.write(SIGN, b"fedskew")
    if trouble := workers.trouble_with({draft.folder / SIGN: None}):
        raise FedSkewError(
            f"The workers do not share {draft.folder.parent} with this machine: {trouble}. Export to a "
            "shared disk, or to a store such as s3:// for which they have the driver and the credentials."
        )


def within_reach(records: Records, data: Data, workers: Workers) -> Records:
    """The records as the workers can get them. If they do not see the source, its rows are sent to them."""
    if not (trouble := workers.trouble_with(_needed(data.origin))):
        return records
    data.notes.tell(f"The workers do not share the source, so this machine read it for them: {trouble}.")
    batches = (batch for _, tables in records.stretches for batch in with_images(tables, {}))
    return replace(records, stretches=((len(batch), [batch]) for batch in batches), heavy=False)


def _needed(origin: Origin) -> dict[Path, Stamp | None]:
    """The files that show whether a worker sees the source. A store shows all the same, so one will do."""
    first = next(iter(origin.stamps), None)
    if first is None or not is_remote(first):
        return dict(origin.stamps)
    return {on_disk(first): None} if origin.format == "images" else {first: origin.stamps[first]}
