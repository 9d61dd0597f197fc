"""The coordinator's step: from one round's summaries to the next request."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from fedskew.core.arrays import Array, Counts
from fedskew.core.errors import FedSkewError, warn
from fedskew.core.files import reading
from fedskew.core.streams import stream
from fedskew.core.text import either, joined, listed, option
from fedskew.diagnosis.coordinator.maps import label_means, map_features, map_labels
from fedskew.diagnosis.coordinator.models import Sites, combine, fit_models, solve
from fedskew.diagnosis.coordinator.profiles import Profiles, added, gather, recentred
from fedskew.diagnosis.features import RowLayout
from fedskew.diagnosis.result import NEGLIGIBLE
from fedskew.diagnosis.sample import MOST_CLIENTS
from fedskew.diagnosis.site import PooledMeans, Sketch
from fedskew.diagnosis.survey.gram import (
    allowed,
    completed,
    directions_for,
    priority,
    supported,
    within_sites,
)
from fedskew.diagnosis.survey.matching import (
    Held,
    agree_on_columns,
    agree_on_label,
    fitting,
    has_label,
    is_lumped,
    layout_of,
    left_out,
    profiles_of,
    without_scatter,
)
from fedskew.diagnosis.survey.messages import (
    ROUNDS,
    AgreedColumn,
    Census,
    Maps,
    Matrix,
    Member,
    Name,
    Pooled,
    Question,
    Reply,
    Round,
    Settings,
    Study,
    TooFewSites,
    Totals,
    key_of,
)
from fedskew.diagnosis.survey.storage import check_answer, check_method
from fedskew.diagnosis.wording import sentence


def accepted(study: Study, summaries: Iterable[tuple[str, Reply]]) -> Iterator[Reply]:
    """The summaries, one at a time. The first that does not belong to the open round stops everything."""
    question, marks = study.question, {member.client: member.mark for member in study.question.members}
    names, twins = dict[Name, str](), dict[str, Name]()
    for name, answer in summaries:
        if answer.survey != question.settings.survey:
            raise FedSkewError(f"{name} belongs to another survey. Have its site answer this one's request.")
        if study.done or answer.round != question.round:
            now = "is finished" if study.done else f"is waiting for round {question.round}"
            redo = either(
                "give all its summaries to the survey as it was then", "give all its summaries with --redo"
            )
            raise FedSkewError(
                f"{name} is of round {answer.round}, but the survey {now}. To redo a round, {redo}."
            )
        if answer.request != question.id:
            raise FedSkewError(
                f"{name} answers a request of round {answer.round} that has since been replaced. Send its "
                "site the present one."
            )
        if answer.client in question.excused:
            continue
        if answer.client in names:
            both = name if names[answer.client] == name else f"{names[answer.client]} and {name}"
            raise FedSkewError(f"Two summaries are from {answer.client}: {both}. Give one for each site.")
        if answer.mark and answer.mark in twins:
            raise FedSkewError(
                f"{twins[answer.mark]} and {answer.client} have summarised the same rows. One of them has "
                "used the wrong file."
            )
        if len(names) == MOST_CLIENTS:
            raise FedSkewError(f"A survey takes up to {MOST_CLIENTS:,} sites. Ask a random sample of them.")
        with reading(name, "an answer to this request"):
            if question.members and marks.get(answer.client) != answer.mark:
                raise ValueError(f"it is not from the rows that {answer.client} had in round 1")
            check_answer(answer, question)
        names[answer.client], twins[answer.mark] = name, answer.client
        yield answer


@dataclass
class Sketches:
    """A total for each name, kind and width of a column, and each site's means."""

    seed: int
    _unseen: int = 0
    _totals: dict[tuple[str, str, int], Sketch] = field(default_factory=dict)
    _means: dict[tuple[Name, str], Array] = field(default_factory=dict)

    def add(self, site: Name, census: Census, fewest: int) -> None:
        """Take in a site's sketches, which lack the words that fewer than `fewest` rows have."""
        self._unseen += fewest - 1
        for name, matrix in census.matrices.items():
            if (sketch := matrix.sketch) is not None:
                key, self._means[site, name] = (name, matrix.kind, matrix.width), sketch.mean
                sketch = replace(
                    sketch, scatter=_widened(sketch.scatter, directions_for(matrix.width, self.seed))
                )
                self._totals[key] = added(self._totals[key], sketch) if key in self._totals else sketch

    def put_into(
        self,
        profiles: Profiles,
        members: Mapping[Name, Census],
        blocks: Sequence[tuple[AgreedColumn, Mapping[Name, Held]]],
    ) -> Profiles:
        """The profiles with each block's pooled sketch. A site that lacks a block is put at its mean."""
        sketches, block_means = [], []
        for column, held in blocks:
            names = {
                site: name
                for site, census in members.items()
                for name, matrix in census.matrices.items()
                if site in held and matrix is held[site].content
            }
            first, *others = (self._totals[n, column.kind, column.width] for n in sorted(set(names.values())))
            for other in others:
                first = added(first, other)
            if first.used is not None:
                # Rarer words all weigh the same, or those that a large site could report would weigh less.
                first = replace(first, used=np.maximum(first.used, 3 * self._unseen))
            own = [self._means[pair] for pair in names.items()]
            mean = np.average(own, axis=0, weights=[members[site].rows for site in names])
            block_means.append(np.array([self._means[s, names[s]] if s in names else mean for s in members]))
            sketches.append(
                recentred(first, block_means[-1], directions_for(column.width, self.seed), profiles.rows)
            )
        return replace(profiles, sketches=sketches, block_means=block_means)


def _widened(scatter: Array, directions: Array) -> Array:
    """A small site's sketch along all the directions, from that along the first few, by Nyström's method."""
    scatter, sent = scatter.astype(np.float64), scatter.shape[1]
    if sent == directions.shape[1]:
        return scatter
    return np.asarray(
        scatter @ np.linalg.pinv(directions[:, :sent].T @ scatter, 1e-6) @ (scatter.T @ directions)
    )


def new_id() -> str:
    """A name for a survey or a request that no other has."""
    return os.urandom(8).hex()


def started(settings: Settings) -> Study:
    """A study with its first request."""
    return Study([Round(Question(settings, new_id()))])


def advanced(study: Study, summaries: Iterable[tuple[str, Reply]]) -> Study:
    """The study after its open round. Each summary comes with the name by which messages speak of it."""
    with threadpool_limits(1):
        after = _after_round(study, summaries)
    _warn_of_new_absences(study, after)
    return after


def _warn_of_new_absences(before: Study, after: Study) -> None:
    """Name the sites that the round that has just closed leaves out."""
    known, why = left_out(before), ""
    if len(before.rounds) == len(after.rounds) and not after.done:
        why = (
            " The models of round 3 rested on those sums, so the others are asked to answer that round again."
        )
    for finding in left_out(after):
        if finding not in known:
            warn(sentence(finding) + why)


def _after_round(study: Study, summaries: Iterable[tuple[str, Reply]]) -> Study:
    question, answers = study.question, []
    check_method(question)
    sketches = Sketches(question.settings.seed)
    for answer in accepted(study, summaries):
        if isinstance(answer.body, Census):
            sketches.add(answer.client, answer.body, answer.min_rows)
            answer = replace(answer, body=without_scatter(answer.body))
        answers.append(answer)
    answers.sort(key=lambda answer: (isinstance(answer.client, str), answer.client))
    _need_two([answer.client for answer in answers if answer.body], "has answered with enough rows")
    rounds = [*study.rounds[:-1], Round(question, answers)]
    if question.round < ROUNDS:
        following = _third(rounds, answers) if question.maps else _second(question, answers, sketches)
        return Study([*rounds, Round(following)])
    if len(answers) < len(question.members) and _swayed_by_leavers(rounds):
        return Study([*rounds[:-1], Round(_third(rounds[:-1], answers))])
    return Study(rounds)


def reopened(study: Study, request: str) -> Study:
    """The study as it was before the round of this request was closed, if there is such a round."""
    for number, each in enumerate(study.rounds):
        if each.question.id == request:
            return Study([*study.rounds[:number], Round(each.question)])
    return study


def has_taken(study: Study, answers: Iterable[Reply]) -> bool:
    """Whether a round was closed with just these summaries."""
    given = {(each.request, each.client, each.mark) for each in answers}
    return any(given == {(a.request, a.client, a.mark) for a in each.answers} for each in study.rounds)


def _swayed_by_leavers(rounds: Sequence[Round]) -> bool:
    """Whether sites that left in the last round have moved the shared model so far that it would mislead."""
    question = rounds[-1].question
    if not (question.maps and question.pooled and question.pooled.trial):
        return False
    gathered, shared = Gathered.of(rounds, question.maps), question.pooled.trial.shared
    sites = gathered.combined(rounds[1], question.maps, question.pooled.covariance)[0]
    theirs = sites.moments(sites.everyone)
    without = solve(theirs, shared.penalty)
    moved = solve(shared.moments, shared.penalty).coefficients - without.coefficients
    left = 1 - sites.rows.sum() / shared.moments.gram[0, 0]
    chance = 2 * left * without.freedom / sites.subjects.sum() * without.squares
    return bool(
        np.vdot(moved, theirs.gram @ moved) - chance > NEGLIGIBLE * sites.label_variance * sites.rows.sum()
    )


def _need_two(sites: Sequence[Name], doing: str) -> None:
    if len(sites) < 2:
        who = f"only {sites[0]}" if sites else "none"
        raise TooFewSites(f"A diagnosis compares sites, but {who} {doing}.")


def censuses(answers: Iterable[Reply]) -> dict[Name, Census]:
    """The first summaries that have content."""
    return {answer.client: answer.body for answer in answers if isinstance(answer.body, Census)}


@dataclass(frozen=True)
class Gathered:
    """Round 1 for some `members` of the `sites` that answered it, in the study's columns."""

    sites: Mapping[Name, Census]
    members: Sequence[Name]
    columns: Sequence[AgreedColumn]
    label: AgreedColumn | None

    @classmethod
    def of(cls, rounds: Sequence[Round], maps: Maps) -> "Gathered":
        """For the sites that answered the last of these rounds."""
        members = [answer.client for answer in rounds[-1].answers]
        return cls(censuses(rounds[0].answers), members, maps.columns, maps.label)

    @cached_property
    def layout(self) -> RowLayout:
        """What the sites' rows hold."""
        return layout_of(self.columns, self.label, is_lumped(self.sites, self.label))

    @cached_property
    def profiles(self) -> Profiles:
        """The members' profiles."""
        return gather(profiles_of(self.sites, self.members, self.columns, self.label, self.layout.lumped), ())

    @property
    def sizes(self) -> Counts:
        """The rows that the members have in all."""
        return np.array([self.sites[site].size for site in self.members])

    def combined(self, second: Round, maps: Maps, covariance: Array) -> tuple[Sites, PooledMeans, Counts]:
        """The members' second summaries, put together."""
        order, bodies = priority(maps.features), {answer.client: answer.body for answer in second.answers}
        sums = (
            replace(
                each.sums,
                moments=completed(
                    each.sums.moments, each.feature_sums, each.feature_squares, order, covariance
                ),
            )
            for each in map(bodies.get, self.members)
            if isinstance(each, Totals)
        )
        return combine(sums, self.profiles.subjects, maps.features, maps.labels, self.layout.lumped)


def _second(first: Question, answers: Sequence[Reply], sketches: Sketches) -> Question:
    sites, settings = censuses(answers), first.settings
    ignored = {key_of(name) for census in sites.values() for name in census.ignored}
    if unknown := [name for name in settings.ignore if key_of(name) not in ignored]:
        raise FedSkewError(
            f"{option('ignore')} names {listed(unknown)}, which no site has. If that is misspelled, a column "
            "that should stay out would be used. Start a new survey."
        )
    label, columns = agree_on_label(sites), agree_on_columns(sites)
    held = fitting(sites, columns)
    members = [site for site in sites if has_label(sites[site], label)]
    _need_two(members, "has the label")
    if label is None and not columns:
        raise FedSkewError(f"The sites {joined(members)} have no label, and no column in common.")
    members = [site for site in members if not columns or any(site in each for each in held)]
    _need_two(members, "has the columns that most sites have")
    gathered, rng = Gathered(sites, members, columns, label), stream(settings.seed, "coordinator")
    blocks = [(column, each) for column, each in zip(columns, held, strict=True) if column.as_block]
    profiles = sketches.put_into(gathered.profiles, {site: sites[site] for site in members}, blocks)
    widest = supported(np.array([allowed(rows) for rows in profiles.rows]), profiles.rows)
    directions = [directions_for(column.width, settings.seed) for column, _ in blocks]
    # The map comes out up to a tenth wider than it is asked to.
    features = map_features(profiles, gathered.layout, directions, rng, widest * 9 // 10)
    # A small site cuts off more rare words than a large one, so what the components leave is not compared.
    sparse = (
        any(isinstance(h.content, Matrix) and h.content.sparse for h in each.values()) for _, each in blocks
    )
    reduced = [
        replace(each, rest=0.0) if cut else each
        for each, cut in zip(features.components, sparse, strict=True)
    ]
    features = replace(features, components=reduced)
    labels = map_labels(profiles, stream(settings.seed, "labels"))
    who = [Member(each.client, each.mark, each.min_rows) for each in answers if each.client in members]
    excused = [each.client for each in answers if each.client not in members]
    return Question(settings, new_id(), who, Maps(columns, label, features, labels), None, excused)


def _third(rounds: Sequence[Round], staying: Sequence[Reply]) -> Question:
    second, clients = rounds[-1].question, {answer.client for answer in staying}
    assert second.maps is not None
    rounds = [rounds[0], Round(second, [answer for answer in rounds[-1].answers if answer.client in clients])]
    gathered, maps = Gathered.of(rounds, second.maps), second.maps
    shorts = [answer.body.sums.moments for answer in rounds[-1].answers if isinstance(answer.body, Totals)]
    covariance = within_sites(shorts, maps.features.width)
    sites, means, _ = gathered.combined(rounds[-1], maps, covariance)
    models = fit_models(sites, gathered.sizes, stream(second.settings.seed, "models"))
    groups = models.group if models else np.zeros_like(sites.subjects)
    group = dict(zip(gathered.members, groups.tolist(), strict=True))
    members = [replace(each, group=group[each.client]) for each in second.members if each.client in group]
    model, trial = (models.shared, models.trials[0]) if models else (None, None)
    pooled = Pooled(means, label_means(gathered.profiles, maps.labels), covariance, model, trial)
    excused = [*second.excused, *(each.client for each in second.members if each.client not in group)]
    return Question(second.settings, new_id(), members, maps, pooled, excused)
