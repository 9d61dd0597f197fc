"""A diagnosis as a part of another file, such as a finished survey's."""

from typing import Any

from fedskew.diagnosis.diagnosis import Diagnosis
from fedskew.diagnosis.records import fields_of, from_fields


def to_record(diagnosis: Diagnosis) -> dict[str, Any]:
    """All of a diagnosis, as values for `json.dumps`."""
    return fields_of(diagnosis)


def from_record(record: dict[str, Any]) -> Diagnosis:
    """What `to_record` was given. Call it within `files.reading`, which words a damaged record's error."""
    return from_fields(Diagnosis, record)
