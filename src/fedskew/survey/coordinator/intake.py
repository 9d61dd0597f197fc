"""Which summaries a round accepts."""

from collections.abc import Iterable, Iterator

from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.wording import either
from fedskew.diagnosis.sample import MOST_CLIENTS
from fedskew.survey.checks import check_answer
from fedskew.survey.messages import Answer, Name, Study


def accepted(study: Study, summaries: Iterable[tuple[str, Answer]]) -> Iterator[Answer]:
    """The summaries, one at a time. The first that does not belong to the open round stops everything."""
    question, marks = study.rounds[-1].question, {m.client: m.mark for m in study.rounds[-1].question.members}
    names, twins = dict[Name, str](), dict[str, Name]()
    for name, answer in summaries:
        if answer.survey != question.settings.survey:
            raise FedSkewError(f"{name} belongs to another survey. Have its site answer this one's request.")
        if study.rounds[-1].answers or answer.round != question.round:
            now = "is finished" if study.rounds[-1].answers else f"is waiting for round {question.round}"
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
