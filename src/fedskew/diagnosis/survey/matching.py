"""From what the sites say of their columns to the columns of the study, and what did not match."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from fedskew.core.arrays import Array, Counts, as_objects
from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, joined
from fedskew.diagnosis.coordinator.profiles import Numbers
from fedskew.diagnosis.features import FeatureBlock, Field, RowLayout
from fedskew.diagnosis.result import LeftOut, Mismatch
from fedskew.diagnosis.sample import MOST_CLASSES, has_units
from fedskew.diagnosis.site import Profile, Runs
from fedskew.diagnosis.survey.messages import (
    AgreedColumn,
    Census,
    ColumnKind,
    Maps,
    Matrix,
    Name,
    Study,
    Tally,
    Value,
    key_of,
)

_TRUTHS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


def _folded(value: Value) -> str | float:
    if not isinstance(value, str):
        return float(value)
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().replace("_", " ").rstrip(". ").split())
    with suppress(ValueError):
        # float() also reads "nan" and "inf", which are words here.
        return _TRUTHS[text] if text in _TRUTHS else text if text.isalpha() else float(text)
    return text


def as_numbers(values: Sequence[Value]) -> list[float] | None:
    """Categories as distinct numbers, if each is a number or a truth value, however it is spelled."""
    numbers = [number for number in map(_folded, values) if isinstance(number, float)]
    return numbers if len(set(numbers)) == len(values) > 0 else None


def matched_values(tallies: Sequence[Tally], most: int) -> list[list[Value]]:
    """The `most` commonest categories in sorted order, each as its spellings with the usual one first.

    Letter case, spaces and the way to write a number or a truth value make no difference, unless one site
    has both spellings: then they are told apart, as the letters a and A are.
    """
    apart = {key for each in tallies for key, n in Counter(map(_folded, each.values)).items() if n > 1}
    groups: dict[object, Counter[Value]] = defaultdict(Counter)
    for tally in tallies:
        for value, count in zip(tally.values, tally.counts.tolist(), strict=True):
            groups[(value,) if (key := _folded(value)) in apart else key][value] += count
    common = sorted(groups.values(), key=Counter.total, reverse=True)[:most]
    spellings = [[value for value, _ in group.most_common()] for group in common]
    return sorted(spellings, key=lambda each: (isinstance(each[0], str), each[0]))


@dataclass(frozen=True)
class Held:
    """A column as one site holds it."""

    name: str
    kind: ColumnKind
    content: Runs | Tally | Matrix

    @property
    def is_empty(self) -> bool:
        """Whether all values are missing. Such a column's kind means nothing."""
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


_NOTHING = Runs.of_values(np.empty(0), np.empty(0))


def layout_of(columns: Sequence[AgreedColumn], label: AgreedColumn | None, lumped: bool) -> RowLayout:
    """The engine's description of the study. With `lumped`, some sites have classes that are not listed."""
    fields, blocks = [], []
    for column in columns:
        if column.as_fields:
            prefix = "x" if len(columns) == 1 else column.name
            fields += [Field(f"{prefix}{j}", modelled=not column.as_block) for j in range(column.width)]
        if column.as_block:
            blocks.append(FeatureBlock(column.width, column.kind))
        if not (column.as_fields or column.as_block):
            names = as_objects([spellings[0] for spellings in column.values]) if column.values else None
            fields.append(Field(column.name, names, column.kind == "date"))
    if label is None or label.kind == "number":
        return RowLayout(fields, blocks, numeric=label is not None)
    classes = [spellings[0] for spellings in label.values]
    if lumped:
        classes.append("(other)")
    return RowLayout(fields, blocks, classes, lumped=lumped)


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


_KINDS = {"number": "numbers", "date": "dates", "category": "categories", "text": "free text"}


def left_out(study: Study) -> list[LeftOut]:
    """The sites that answered once, and are not in the result."""
    rounds, maps = study.rounds, study.question.maps
    if maps is None:
        return []
    members, why = {member.client for member in rounds[1].question.members}, defaultdict(list)
    for answer in rounds[0].answers:
        if not isinstance(answer.body, Census):
            why["small"].append(answer.client)
        elif answer.client not in members:
            why["features" if has_label(answer.body, maps.label) else "label"].append(answer.client)
    found = [LeftOut(why[reason], reason) for reason in ("small", "label", "features") if why[reason]]
    for before, each in pairwise(rounds):
        # The last round can be open a second time, without the sites that left it.
        staying = {one.client for one in each.answers or each.question.members}
        asked = [answer.client for answer in before.answers if answer.client in members]
        if silent := [client for client in asked if client not in staying]:
            found.append(LeftOut(silent, "silent", each.question.round))
    return found


def _form(held: Held) -> str:
    if isinstance(held.content, Matrix) and held.kind != "text":
        return f"{held.kind}s of {held.content.form}"
    return _KINDS[held.kind]


def mismatches(sites: Mapping[Name, Census], members: Sequence[Name], maps: Maps) -> Iterator[Mismatch]:
    """How the `members` among the sites of round 1 differ in their columns."""
    agreed = {key_of(column.name): column for column in maps.columns}
    for key, everywhere in columns_held(sites).items():
        if not (held := {site: everywhere[site] for site in members if site in everywhere}):
            continue
        filled = {site: each for site, each in held.items() if not each.is_empty}
        forms = Counter(map(_form, filled.values()))
        if (column := agreed.get(key)) is None:
            name = next(iter(held.values())).name
            if len(held) < len(members):
                yield Mismatch(name, "rare", list(held))
            elif len(forms) > 1:
                yield Mismatch(name, "clash", list(filled), *list(forms)[:2])
            elif filled:
                yield Mismatch(name, "site" if names_the_site(filled) else "unnamed", [])
            continue
        if absent := [site for site in members if site not in held]:
            yield Mismatch(column.name, "absent", absent)
        for name in sorted({each.name for each in held.values() if key_of(each.name) != key}):
            yield Mismatch(column.name, "name", [site for site in held if held[site].name == name], name)
        usual = next((form for form, _ in forms.most_common() if _fitting(filled, form, column)), "")
        for form in (form for form in forms if form != usual):
            odd = [site for site, each in filled.items() if _form(each) == form]
            yield Mismatch(
                column.name, "form" if _fitting(filled, form, column) else "kind", odd, form, usual
            )


def _fitting(held: Mapping[Name, Held], form: str, column: AgreedColumn) -> bool:
    return all(each.fits(column) for each in held.values() if _form(each) == form)
