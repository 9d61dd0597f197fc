"""A site's answer to a request. Every sum in it has passed through `release`."""

import hashlib
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.text import either, joined, listed, option
from fedskew.diagnosis.model import rounds
from fedskew.diagnosis.model.plan import RowPlan
from fedskew.diagnosis.model.release import Noise, Statistic, no_noise, release
from fedskew.diagnosis.model.rows import SiteRows
from fedskew.diagnosis.model.statistics import declared
from fedskew.diagnosis.survey.checks import check_method
from fedskew.diagnosis.survey.coded import CodedSite
from fedskew.diagnosis.survey.describing import Describer, could_name_people, looks_like_codes
from fedskew.diagnosis.survey.histograms import FirstTerms, first_statistics
from fedskew.diagnosis.survey.messages import Census, Inquiry, Limits, Member, Name, Reply
from fedskew.diagnosis.survey.noise import default_budget, default_noise, site_key
from fedskew.diagnosis.survey.opening import SiteData, tell_of_absent
from fedskew.diagnosis.survey.recoding import site_rows
from fedskew.diagnosis.survey.view import View, sampled_rows, view_of

# A batch has about so many cells, its rows times what is made of each, however wide a request is.
_BATCH_CELLS = 1 << 23


@dataclass(frozen=True)
class _Source:
    """What a site answers from: `views` with no subject in two, and the `noise` for a round's statistics."""

    census: Census
    views: Callable[[], Iterable[View]]
    budget: float
    noise: Callable[[int, Sequence[Statistic]], Noise]
    rows_each: float = 1.0


def check_request(question: Inquiry, client: Name, limits: Limits) -> Member | None:
    """The site among the members of a later round. This needs none of its data."""
    check_method(question)
    if limits.epsilon is not None and question.settings.codebook is None:
        raise FedSkewError(
            f"{either('epsilon=', '--epsilon')} needs a survey with a codebook, since a site's own names and "
            f"ranges would depend on its rows. Ask the coordinator to start one with {option('codebook')}."
        )
    if question.plan is None or client in question.excused:
        return None
    members = {member.client: member for member in question.members}
    if client not in members:
        raise FedSkewError(
            f"{client} is not among the sites of round {question.round}, which are "
            f"{joined(list(members), 8)}. Use the name that this site gave in round 1, or ask the "
            "coordinator whether the site has been left out."
        )
    if (before := members[client].limits) != limits:
        given = " ".join(option(name, value) for name, value in vars(before).items() if value is not None)
        alone = " and no epsilon" if before.epsilon is None else ""
        raise FedSkewError(f"{client} answered round 1 with {given}{alone}. Keep to that.")
    return members[client]


def answer(question: Inquiry, site: SiteData, client: Name, limits: Limits) -> Reply:
    """The site's summary."""
    member, codebook, plan = (
        check_request(question, client, limits),
        question.settings.codebook,
        question.plan,
    )
    reply = Reply(question.survey, question.id, question.round, client, limits, site.subject is not None)
    if client in question.excused:
        return reply
    coded = CodedSite(site, codebook, private=limits.epsilon is not None) if codebook else None
    if codebook and coded and limits.epsilon is not None and limits.delta is not None:
        source = _private(coded, codebook, limits.epsilon, limits.delta)
    else:
        source = _by_default(question, site, coded, limits.min_rows, member)
    statistics = first_statistics(source.census)

    def first_sums(wanted: Sequence[Statistic]) -> dict[str, np.ndarray]:
        terms = (FirstTerms(source.census, view) for view in source.views())
        return {name: each.values for name, each in release(wanted, terms, source.noise(1, wanted)).items()}

    if plan is None or member is None:
        tell_of_absent(site.data, question.settings.ignore)
        sums = first_sums(_checked(statistics))
        reply = replace(reply, census=None if codebook else source.census, ignored=site.ignored)
        reply = replace(reply, rows_each=source.rows_each)
        if coded:
            coded.warn()
    else:
        if limits.epsilon is None:
            reply = replace(reply, first_size=float(np.float32(first_sums(statistics[:1])["size"][0])))
        with reading("The request", "one that fits this site"), np.errstate(all="ignore"):
            statistics = _checked(declared(plan))
            most = _BATCH_CELLS // (plan.fields + len(plan.column) + plan.width + plan.functions)
            views = (part for view in source.views() for part in view.batches(most))
            batches = (site_rows(view, source.census, question, member) for view in views)
            found = rounds.answer(plan, _with_rows(plan, batches), source.noise(plan.round, statistics))
        sums = {name: each.values for name, each in found.items()}
    sums = {name: values.astype(np.float32) for name, values in sums.items()}
    return replace(reply, budget=source.budget, statistics=statistics, sums=sums)


def _with_rows(plan: RowPlan, batches: Iterable[SiteRows]) -> Iterator[SiteRows]:
    """A plan that fails on any row must also fail where no row fits, so it is tried on a row of zeros."""
    for rows in batches:
        if len(rows):
            yield rows
        else:
            y = None if rows.y is None else np.zeros((1, *rows.y.shape[1:]), rows.y.dtype)
            rounds.answer(plan, [SiteRows(np.zeros((1, plan.fields)), y, None)], no_noise)


def _checked(statistics: list[Statistic]) -> list[Statistic]:
    """A request must not get sums that are not clipped."""
    if not all(0 < each.bound < math.inf and each.share > 0 for each in statistics):
        raise FedSkewError("The request asks for sums without a bound, which no site sends.")
    return statistics


def _private(coded: CodedSite, codebook: Census, epsilon: float, delta: float) -> _Source:
    from fedskew.diagnosis.survey.private import private_budget, private_noise

    def noise(number: int, statistics: Sequence[Statistic]) -> Noise:
        return private_noise(epsilon, delta, number, statistics)

    return _Source(codebook, coded.batches, private_budget(epsilon, delta), noise)


def _by_default(
    question: Inquiry, site: SiteData, coded: CodedSite | None, min_rows: int, member: Member | None
) -> _Source:
    settings, rows = question.settings, sampled_rows(site.data.rows)
    view = coded.view(rows) if coded else view_of(site.data, rows, site.subject, site.time, settings.numeric)
    if not view.rows:
        raise FedSkewError("No row has a label that the survey can use.")
    if coded:
        coded.check_ids(rows)
    secret = f"{site_key()} {view.digest()} {min_rows}"
    census = settings.codebook or Describer(view, min_rows, secret).census(_ids(site, view, member is None))
    columns = coded.width(view) if coded else sum(each.width for each in census.all)
    budget = default_budget(columns, view.subjects, min_rows)

    def noise(number: int, _: Sequence[Statistic]) -> Noise:
        # The same noise on two different sums would give away their difference, so all that is asked counts.
        asked = [secret, number, budget, [replace(each, name="") for each in census.all]]
        if number > 1 and question.plan and member:
            asked += [question.columns, question.label, member.own_codes, member.other_class]
            for array in map(np.asarray, question.plan.arrays().values()):
                asked += [array.shape, array.dtype.str, hashlib.blake2b(array.tobytes()).hexdigest()]
        return default_noise(json.dumps(asked, default=vars), budget)

    rows_each = site.data.rows / len(rows) * view.rows / view.subjects
    return _Source(census, lambda: [view], budget, noise, float(f"{rows_each:.2g}"))


def _ids(site: SiteData, view: View, tell: bool) -> list[str]:
    """The columns whose values stay at the site. A request must not get one of them as its label."""
    label, by_subject, notes = view.label, view.subject is not None, site.data.notes
    if label and label.kind == "category" and label.name not in site.cleared and looks_like_codes(label):
        raise FedSkewError(
            f"The request names {label.name!r} as the label, which looks like an id. To send it all the "
            f"same, name it yourself with {either('y=', '--label')}."
        )
    ids = [
        each for each in view.columns if each.name not in site.cleared and could_name_people(each, by_subject)
    ]
    if ids and tell:
        notes.tell(
            f"Kept back the values of {listed(each.name for each in ids)}, which could name people. To send "
            f"a column's common values, give it a kind with {option('kinds')}."
        )
        repeating = [each.name for each in ids if 2 * len(np.unique(each.values)) <= view.rows]
        if repeating and not by_subject:
            notes.warn(
                f"The values of {listed(repeating)} repeat, and are kept back. If they are patients or "
                f"devices, name the column with {option('subject')}: the noise then hides all of one's rows, "
                "and they do not look like skew."
            )
    return [each.name for each in ids]
