"""From what the sites say of their columns to the columns of the study."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, joined
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.labels import MOST_CLASSES
from fedskew.diagnosis.sample import has_units
from fedskew.diagnosis.site.profile import Runs
from fedskew.diagnosis.survey.messages import AgreedColumn, Census, ColumnKind, Matrix, Name, Tally, key_of
from fedskew.diagnosis.survey.spellings import as_numbers, matched_values


@dataclass(frozen=True)
class Held:
    """A column as one site holds it."""

    name: str
    kind: ColumnKind
    content: Runs | Tally | Matrix

    @property
    def is_empty(self) -> bool:
        """Whether all is gaps. Such a column's kind means nothing."""
        if isinstance(self.content, Matrix):
            return False
        return not self.content.counts.any() and not (
            isinstance(self.content, Tally) and self.content.unnamed
        )

    def as_runs(self) -> Runs | None:
        """The column as numbers, if it is numbers or truth values."""
        if not isinstance(self.content, Tally):
            return self.content if isinstance(self.content, Runs) else None
        if (values := as_numbers(self.content.values)) is None:
            return None
        return Runs.of_values(np.sort(values), self.content.counts[np.argsort(values)])

    def as_tally(self) -> Tally | None:
        """The column as categories, if it is those, or a few whole numbers that may be their codes."""
        if not isinstance(self.content, Runs):
            return self.content if isinstance(self.content, Tally) else None
        used = self.content.counts[:, 0] > 0
        values, counts = self.content.means[used, 0], self.content.counts[used, 0]
        if self.kind == "date" or len(values) < self.content.distinct[0] or (values % 1).any():
            return None
        return Tally([int(value) for value in values], counts, 0)

    def fits(self, column: AgreedColumn) -> bool:
        """Whether it can be read as a column of the study."""
        if isinstance(self.content, Matrix):
            return (self.kind, self.content.width) == (column.kind, column.width)
        if column.kind == "category":
            return self.as_tally() is not None
        return self.kind == column.kind or (
            column.kind == "number" and self.kind != "date" and bool(self.as_runs())
        )


def columns_held(sites: Mapping[Name, Census]) -> dict[str, dict[Name, Held]]:
    """For each column's key, the sites that have it. A lone image, vector or text column goes by any name."""
    lone = all(len(census.matrices) <= 1 for census in sites.values())
    names = Counter(name for census in sites.values() for name in census.matrices)
    held: dict[str, dict[Name, Held]] = defaultdict(dict)
    for site, census in sites.items():
        for j, name in enumerate(census.number_names):
            kind: ColumnKind = "date" if name in census.dates else "number"
            held[key_of(name)][site] = Held(name, kind, census.numbers.only([j]))
        for name, tally in census.categories.items():
            held[key_of(name)][site] = Held(name, "category", tally)
        for name, matrix in census.matrices.items():
            held[key_of(names.most_common(1)[0][0] if lone else name)][site] = Held(name, matrix.kind, matrix)
    return {key: held[key] for key in sorted(held)}


def label_held(census: Census) -> Held | None:
    """A site's label."""
    if census.label is None:
        return None
    return Held("label", "number" if isinstance(census.label, Runs) else "category", census.label)


def agree_on_label(sites: Mapping[Name, Census]) -> AgreedColumn | None:
    """The label as the sites with most rows have it, or None if they have none."""
    held = {site: label for site, census in sites.items() if (label := label_held(census))}
    rows = Counter[str | None]()
    for site, census in sites.items():
        rows[held[site].kind if site in held else None] += census.rows + census.dropped
    if rows[None] > rows.total() / 2:
        return None
    if rows["number"] > rows["category"]:
        return AgreedColumn("label", "number")
    tallies = {site: label.content for site, label in held.items() if isinstance(label.content, Tally)}
    numbers = [site for site in held if site not in tallies]
    if numbers and not any(isinstance(value, str) for each in tallies.values() for value in each.values):
        raise FedSkewError(
            f"The label looks like a number at {joined(numbers)}, and like classes at "
            f"{joined(list(tallies))}. Start a new survey, and say which it is with "
            f"{either('numeric=', '--numeric or --classes')}."
        )
    return AgreedColumn("label", "category", matched_values(list(tallies.values()), MOST_CLASSES))


def has_label(census: Census, label: AgreedColumn | None) -> bool:
    """Whether a site has the study's label. Runs of numbers are never taken for classes."""
    own = label_held(census)
    return label is None or (
        own is not None and own.fits(label) and (own.kind, label.kind) != ("number", "category")
    )


def agree_on_column(held: Mapping[Name, Held], sites: int) -> AgreedColumn | None:
    """A column in the kind that suits most sites, unless fewer than half have it or it is of no use."""
    filled = {site: each for site, each in held.items() if not each.is_empty}
    if len(held) < max(2, sites / 2) or not filled or names_the_site(filled):
        return None
    name = Counter(each.name for each in held.values()).most_common(1)[0][0]
    forms = Counter(
        AgreedColumn(name, each.kind, width=each.content.width if isinstance(each.content, Matrix) else 1)
        for each in filled.values()
    )
    column = forms.most_common(1)[0][0]
    fitting = [each for each in filled.values() if each.fits(column)]
    if len(fitting) < min(2, len(filled)):
        # Of two sites, one can have codes where the other has categories.
        column = max(forms, key=lambda form: sum(each.fits(form) for each in filled.values()))
        if len(fitting := [each for each in filled.values() if each.fits(column)]) < 2:
            return None
    if column.kind == "category":
        values = matched_values([tally for each in fitting if (tally := each.as_tally())], MOST_CLASSES)
        return AgreedColumn(name, "category", values) if values else None
    if not (matrices := [each.content for each in fitting if isinstance(each.content, Matrix)]):
        return column
    entries = [matrix.entries for matrix in matrices if matrix.entries]
    is_table = bool(entries) and has_units(Numbers(entries).deviation)
    any_name = len({key_of(each.name) for each in held.values()}) > 1
    return AgreedColumn(name, column.kind, (), column.width, bool(entries), not is_table, any_name)


def names_the_site(held: Mapping[Name, Held]) -> bool:
    """Whether each site has one value of its own, as in a column that says where a row is from."""
    values = []
    for each in held.values():
        tally = each.as_tally()
        if tally is None or len(tally.values) != 1 or tally.unnamed:
            return False
        values.append(str(tally.values[0]))
    own_names = any(key_of(value) == key_of(str(site)) for value, site in zip(values, held, strict=True))
    return len(set(values)) == len(values) and (len(values) > 2 or own_names)


def agree_on_columns(sites: Mapping[Name, Census]) -> Sequence[AgreedColumn]:
    """The study's features."""
    found = (agree_on_column(held, len(sites)) for held in columns_held(sites).values())
    return [column for column in found if column is not None]
