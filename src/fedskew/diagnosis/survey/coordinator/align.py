"""The sites' first summaries in the columns of the study, as the engine takes them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from fedskew.core.arrays import Array, Counts, as_objects
from fedskew.diagnosis.rows import Block, Field, Layout
from fedskew.diagnosis.site.profile import Profile, Runs
from fedskew.diagnosis.survey.coordinator.agree import Held, columns_held, label_held
from fedskew.diagnosis.survey.messages import AgreedColumn, Census, Matrix, Name, Tally, key_of

_NOTHING = Runs.of_values(np.empty(0), np.empty(0))


def layout_of(columns: Sequence[AgreedColumn], label: AgreedColumn | None, lumped: bool) -> Layout:
    """The engine's description of the study. With `lumped`, some sites have classes that are not listed."""
    fields, blocks = [], []
    for column in columns:
        if column.as_fields:
            prefix = "x" if len(columns) == 1 else column.name
            fields += [Field(f"{prefix}{j}", modelled=not column.as_block) for j in range(column.width)]
        if column.as_block:
            blocks.append(Block(column.width, column.kind))
        if not (column.as_fields or column.as_block):
            names = as_objects([spellings[0] for spellings in column.values]) if column.values else None
            fields.append(Field(column.name, names, column.kind == "date"))
    if label is None or label.kind == "number":
        return Layout(fields, blocks, numeric=label is not None)
    classes = [*(spellings[0] for spellings in label.values), *["(other)"] * lumped]
    return Layout(fields, blocks, classes, lumped=lumped)


def _counts(tally: Tally | None, column: AgreedColumn) -> Counts:
    """The rows of each of the study's categories, and of all others."""
    counts = np.zeros(len(column.values) + 1, np.int64)
    if tally is not None:
        code_of = {spelling: code for code, spellings in enumerate(column.values) for spelling in spellings}
        np.add.at(counts, [-1, *(code_of.get(v, -1) for v in tally.values)], [tally.unnamed, *tally.counts])
    return counts


def is_lumped(sites: Mapping[Name, Census], label: AgreedColumn | None) -> bool:
    """Whether any site has a class that the study does not list."""
    tallies = (census.label for census in sites.values() if isinstance(census.label, Tally))
    return (
        label is not None and label.kind == "category" and any(_counts(each, label)[-1] for each in tallies)
    )


def fitting(sites: Mapping[Name, Census], columns: Sequence[AgreedColumn]) -> list[dict[Name, Held]]:
    """For each column of the study, the sites that have it in a form that fits."""
    held = columns_held(sites)
    return [
        {site: each for site, each in held[key_of(column.name)].items() if each.fits(column)}
        for column in columns
    ]


def profiles_of(
    sites: Mapping[Name, Census],
    members: Sequence[Name],
    columns: Sequence[AgreedColumn],
    label: AgreedColumn | None,
    lumped: bool,
) -> Iterator[Profile]:
    """The profiles of the `members` among all the `sites` of round 1, without sketches."""
    held = fitting(sites, columns)
    for site in members:
        census, numbers, categories = sites[site], list[Runs](), list[tuple[Array, Array]]()
        for column, own in zip(columns, (each.get(site) for each in held), strict=True):
            if column.as_fields:
                entries = own.content.entries if own and isinstance(own.content, Matrix) else None
                numbers.append(entries or _NOTHING.only([0] * column.width))
            elif column.kind == "category":
                counts = _counts(own.as_tally() if own else None, column)
                categories.append((np.flatnonzero(counts), counts[counts > 0]))
            elif not column.as_block:
                numbers.append((own.as_runs() if own else None) or _NOTHING)
        labels: Runs | Array | None = None
        if label is not None and (own := label_held(census)):
            labels = own.as_runs()
            if label.kind == "category":
                labels = _counts(own.as_tally(), label)[: len(label.values) + lumped]
        yield Profile(census.rows, census.subjects, Runs.side_by_side(numbers), categories, (), labels)


def without_scatter(census: Census) -> Census:
    """A first summary without the sketches, which are large and only needed once."""
    return replace(
        census, matrices={name: replace(each, sketch=None) for name, each in census.matrices.items()}
    )
