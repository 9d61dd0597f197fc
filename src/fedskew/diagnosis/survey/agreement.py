"""All that the coordinator makes of round 1: the study's columns, its members, and their profiles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fedskew.core.arrays import Array, as_objects
from fedskew.diagnosis.model.profiles import Profile, Runs
from fedskew.diagnosis.model.rows import Field, RowLayout
from fedskew.diagnosis.result import Mismatch
from fedskew.diagnosis.sample import censored_and_event
from fedskew.diagnosis.survey import estimates
from fedskew.diagnosis.survey.blocks import fields_of
from fedskew.diagnosis.survey.histograms import CLEAR, Histogram, nearest_counts, statistic_of
from fedskew.diagnosis.survey.matching import (
    Matched,
    agree_on_column,
    agree_on_label,
    by_key,
    label_is_unknown,
    mismatches,
)
from fedskew.diagnosis.survey.messages import BLOCKS, Census, Description, Member, Name, Reply, Settings
from fedskew.diagnosis.survey.noise import deviation
from fedskew.diagnosis.survey.spelling import key_of

OTHER = "(other)"


def rows_of(reply: Reply) -> int:
    """The rows or subjects that a site has counted, to within the noise."""
    return max(round(float(reply.sums["size"][0])), 1)


def _histogram(reply: Reply, column: Description, statistic: str) -> Histogram:
    noise = deviation(reply.statistics[0], reply.budget)
    noised = reply.sums.get(statistic, np.zeros(0)).astype(np.float64)
    return Histogram(column, noised, rows_of(reply), noise, reply.limits.min_rows)


def _usable(matched: Matched | None) -> Matched | None:
    """A column, unless it is of categories and the sites can compare none of them."""
    if matched is None or matched.column.kind != "category":
        return matched
    found = estimates.comparable(matched)
    return found if found.names else None


def _comparable_classes(label: Matched) -> Matched:
    """Of just two classes, one needs no name in a request: it is all that is not the other."""
    if (found := _usable(label)) is None:
        raise label_is_unknown()
    return label if len(label.names) == 2 and not estimates.has_more_categories(label) else found


class Agreement:
    """It follows from the first summaries alone, so it is the same in every round."""

    def __init__(self, settings: Settings, answers: Sequence[Reply]) -> None:
        self._settings, self.replies = settings, {reply.client: reply for reply in answers}
        self.censuses = {each.client: settings.codebook or each.census or Census([]) for each in answers}
        self._held = by_key(
            {
                site: [_histogram(self.replies[site], each, statistic_of(each)) for each in census.columns]
                for site, census in self.censuses.items()
            }
        )
        # Values that could name people at half of the sites would do so at the others too.
        ids = [key_of(name) for census in self.censuses.values() for name in census.ids]
        self.ids = [key for key, held in self._held.items() if ids.count(key) >= len(held) / 2]
        self._matched = {
            key: _usable(agree_on_column(held, len(answers)))
            for key, held in self._held.items()
            if key not in self.ids
        }
        self.columns = [each for each in self._matched.values() if each]
        self.label = agree_on_label(dict(self._labels()), sum(map(rows_of, answers)))
        self.classes: list[Any] = self.label.names if self.label else []
        self.lumped = False
        if self.label and self.label.column.kind == "category":
            self._settle_classes(self.label)

    def _labels(self) -> Iterator[tuple[Name, Histogram]]:
        for site, census in self.censuses.items():
            if census.label:
                own = _histogram(self.replies[site], census.label, "label")
                if census.label.kind != "findings":
                    # No label is missing, and under a codebook there is none but its classes.
                    closed = self._settings.codebook and census.label.kind == "category"
                    own.noised[-2 if closed else -1 :] = -np.inf
                yield site, own

    def _settle_classes(self, label: Matched) -> None:
        """Add a class for the labels that no site has named, where they could not be one of the others."""
        if not self._settings.codebook:
            label = self.label = _comparable_classes(label)
            self.classes = label.names
        unnamed = len(self.classes) > 2 and None in label.column.values
        if len(self.classes) == 1:
            self.classes.append(OTHER)
        elif not self._settings.codebook and (unnamed or estimates.has_more_categories(label)):
            self.classes.append(OTHER)
            self.lumped = True
        if self._settings.time is None:
            return
        censored, event = censored_and_event(self.classes if self.lumped else label.names)
        if censored is None:
            label = replace(label, column=replace(label.column, values=[*label.column.values, None]))
            label = replace(label, spellings=[*label.spellings, [OTHER]])
        if event is not None and event != label.names[1]:
            self.label, self.classes = label.in_order([1, 0]), self.classes[::-1]

    def has_label(self, site: Name) -> bool:
        """Whether a site has the study's label, if there is one."""
        return self.label is None or site in self.label.held

    def has_features(self, site: Name) -> bool:
        """Whether a site has any of the study's columns, if there are any."""
        return not self.columns or any(site in each.held for each in self.columns)

    @cached_property
    def _class_counts(self) -> Mapping[Name, Array]:
        return estimates.category_counts(self.label) if self.label else {}

    @cached_property
    def _commonest_classes(self) -> list[int]:
        return list(
            np.argsort(-np.sum(list(self._class_counts.values()), axis=0)[:-1], kind="stable").tolist()
        )

    def _other_class(self, site: Name) -> int:
        """A class without a name, or else one that only another site has named, or else the commonest."""
        if self.label is None or self.label.column.kind != "category":
            return 0
        if OTHER in self.classes:
            return self.classes.index(OTHER)
        values, own = self.label.column.values, self.label.codes[site]
        elsewhere = [code for code in self._commonest_classes if values[code] is None and code not in own]
        return (elsewhere or self._commonest_classes)[0]

    def member(self, site: Name) -> Member:
        """What a request tells a site of its own categories."""
        codes = [each.own_codes(site) if each else [] for each in (self.label, *self.columns)]
        return Member(site, self.replies[site].limits, codes, self._other_class(site))

    @cached_property
    def layout(self) -> RowLayout:
        """What the sites' rows hold."""
        fields: list[Field] = []
        for each in self.columns:
            if each.column.kind in BLOCKS:
                fields += fields_of(each.column)
            else:
                names = as_objects(each.names) if each.column.kind == "category" else None
                fields.append(Field(each.column.name, names, each.column.kind == "date"))
        has_images = any(each.column.kind == "image" for each in self.columns)
        has_subjects = any(reply.by_subject for reply in self.replies.values())
        layout = RowLayout(fields, has_images=has_images, has_subjects=has_subjects)
        if self.label is None:
            return layout
        kind: Any = "classes" if self.label.column.kind == "category" else self.label.column.kind
        return replace(
            layout, label="time" if self._settings.time else kind, classes=self.classes, lumped=self.lumped
        )

    def profiles(self, members: Sequence[Name]) -> list[Profile]:
        """Those of some sites."""
        numbers: dict[Name, list[Runs]] = {site: [] for site in members}
        categories: dict[Name, list[tuple[Array, Array]]] = {site: [] for site in members}
        for each in self.columns:
            if each.column.kind == "category":
                counts = estimates.category_counts(each)
                for site in members:
                    categories[site].append(
                        _tally(counts[site], each.held[site]) if site in counts else _NO_TALLY
                    )
            else:
                runs = (estimates.component_runs if each.column.kind in BLOCKS else estimates.number_runs)(
                    each
                )
                for site in members:
                    absent = [estimates.NO_RUNS] * (len(each.column.components) or 1)
                    numbers[site] += [runs[site]] if site in runs else absent
        labels, found = self._label_profiles(members), []
        for site in members:
            reply = self.replies[site]
            noise = deviation(reply.statistics[0], reply.budget) ** 2
            runs_of_site = Runs.side_by_side(numbers.pop(site))
            found.append(
                Profile(rows_of(reply), runs_of_site, categories[site], labels.get(site), noise, reply.budget)
            )
        return found

    def _label_profiles(self, members: Sequence[Name]) -> Mapping[Name, Runs | Array]:
        if self.label is None:
            return {}
        if self.label.column.kind == "number":
            return estimates.number_runs(self.label)
        counts = {}
        for site in members:
            counts[site] = np.append(self._class_counts[site][:-1], 0)[: len(self.classes)]
            if self.label.column.kind == "category":
                counts[site][self._other_class(site)] += self._class_counts[site][-1]
        return self._times(self.label, counts) if self._settings.time else counts

    def _times(self, label: Matched, counts: Mapping[Name, Array]) -> dict[Name, Runs]:
        """The runs of the censored rows' times and of the events'."""
        tables = {
            site: _histogram(self.replies[site], time, "times")
            for site in counts
            if (time := self.censuses[site].time)
        }
        pooled = estimates.PooledNumbers(
            replace(each, noised=each.noised[:-1].sum(axis=0)) for each in tables.values()
        )

        def runs(site: Name, code: int) -> Runs:
            named = np.flatnonzero(label.codes[site] == code)
            line = tables[site].noised[named[0] if len(named) else len(label.codes[site]), :-1]
            return pooled.runs(tables[site], nearest_counts(line, counts[site][code]))

        return {site: Runs.side_by_side([runs(site, 0), runs(site, 1)]) for site in counts}

    def mismatches(self, members: Sequence[Name]) -> list[Mismatch]:
        """How these sites differ in their columns."""
        return [
            odd for key, each in self._matched.items() for odd in mismatches(self._held[key], each, members)
        ]


_NO_TALLY = np.zeros(0, np.int64), np.zeros(0)


def _tally(counts: Array, own: Histogram) -> tuple[Array, Array]:
    """The categories without a name count only where they are clearly there."""
    if counts[-1] < CLEAR * own.deviation and counts[:-1].any():
        counts = np.append(counts[:-1], 0) * counts.sum() / counts[:-1].sum()
    return np.flatnonzero(counts), counts[counts > 0]
