"""A site's policy, and its log of what was sent. Neither a request nor an argument can loosen it."""

import json
import math
import tomllib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedskew.core.checks import check_number, check_positive, check_whole
from fedskew.core.errors import FedSkewError
from fedskew.core.files import reading
from fedskew.core.locations import PathLike, is_url
from fedskew.core.text import either, option, suggest
from fedskew.diagnosis.survey import storage
from fedskew.diagnosis.survey.messages import Inquiry, Limits, Name
from fedskew.diagnosis.survey.spelling import key_of

DEFAULT_DELTA = 1e-6
# Below the first, a survey finds nothing. Above the second, the promise means nothing.
_LEAST_EPSILON, _MOST_EPSILON = 0.001, 1000


@dataclass(frozen=True)
class Policy:
    """The keys of a policy's file. A site without one has none of them."""

    columns: Sequence[str] | None = None
    subject: str | None = None
    min_rows: int = 1
    epsilon: float | None = None
    budget: float | None = None
    log: Path | None = None

    @classmethod
    def load(cls, path: PathLike | None) -> "Policy":
        """The place of the log is taken from the policy's own folder."""
        if path is None:
            return cls()
        if is_url(path):
            raise FedSkewError(f"A policy and its log stay on the site's own disk, unlike {path}.")
        if not (path := Path(path)).is_file():
            raise FedSkewError(f"The policy {path} is missing.")
        with reading(path, "a policy in TOML"):
            given = tomllib.loads(path.read_text("utf-8-sig"))
        keys = [each.name for each in fields(cls)]
        for key, value in given.items():
            if key not in keys:
                raise FedSkewError(f"The policy {path} has the unknown key {key!r}.{suggest(key, keys)}")
            _check_entry(f"{key} in {path}", key, value)
        if "budget" in given and "log" not in given:
            raise FedSkewError(f"The policy {path} has a budget, and so needs a log to keep count in.")
        if "log" in given:
            given["log"] = path.resolve().parent / Path(given["log"]).expanduser()
        return cls(**given)

    def limits(self, min_rows: int, epsilon: float | None, delta: float) -> Limits:
        """The stricter of the policy's and the caller's. A larger epsilon or delta is refused."""
        min_rows = max(check_whole("min_rows", min_rows), self.min_rows)
        if epsilon is None and (epsilon := self.epsilon) is None:
            if self.budget is not None:
                raise FedSkewError(f"The policy has a budget, so give {either('epsilon=', '--epsilon')}.")
            return Limits(min_rows)
        epsilon = check_number("epsilon", epsilon, _LEAST_EPSILON, _MOST_EPSILON)
        if not (delta := check_positive("delta", delta)) < 1:
            raise FedSkewError(f"delta is a small chance, such as {DEFAULT_DELTA:g}, not {delta:g}.")
        if epsilon > (self.epsilon or math.inf):
            raise FedSkewError(f"The policy allows an epsilon of {self.epsilon:g} at most, not {epsilon:g}.")
        if delta > DEFAULT_DELTA and (self.epsilon or self.budget):
            raise FedSkewError(f"The policy allows a delta of {DEFAULT_DELTA:g} at most, not {delta:g}.")
        return Limits(min_rows, float(epsilon), float(delta))

    def subject_for(self, own: Any, asked: str | None) -> Any:
        """The policy's word comes first, then the caller's `own`, then the request's."""
        if self.subject is None:
            return asked if own is None else own
        if own is not None and not (isinstance(own, str) and key_of(own) == key_of(self.subject)):
            raise FedSkewError(f"The policy's subject is {self.subject!r}. Leave out {option('subject')}.")
        return self.subject

    @contextmanager
    def spending(self, question: Inquiry, limits: Limits) -> Iterator[None]:
        """Hold the log while a request is answered, unless that would pass the budget."""
        if self.log is None:
            yield
            return
        with storage.locked(self.log):
            earlier = self._entries(self.log)
            this = {"survey": question.survey, "round": question.round, **vars(limits)}
            if self.budget is not None and (total := _spent([*earlier, this])) > self.budget:
                raise FedSkewError(
                    f"Answering would bring this site's epsilon to {total:g}, and its policy has a budget of "
                    f"{self.budget:g}. {self.log} shows {_spent(earlier):g} as spent. A survey costs its "
                    "epsilon, and as much again if a round is answered again."
                )
            yield

    @staticmethod
    def _entries(log: Path) -> list[dict[str, Any]]:
        if not log.exists():
            return []
        with reading(log, "the log of what this site has sent"):
            entries = [json.loads(line) for line in log.read_text("utf-8-sig").splitlines() if line.strip()]
            _spent(entries)
        return entries

    def charge(self, question: Inquiry, client: Name, limits: Limits, by_subject: bool) -> Path | None:
        """Add a line to the log, and give the place for the summary's copy. Call it within `spending`.

        It comes before the answer, since a failure on the rows tells of them too. That leaves no copy.
        """
        if self.log is None:
            return None
        now = datetime.now(UTC)
        copy = Path(f"{self.log.stem}-sent", f"{now:%Y%m%d-%H%M%S-%f}-round-{question.round}.npz")
        entry = {
            "time": now.isoformat(timespec="seconds"),
            "survey": question.survey,
            "round": question.round,
            "client": client,
            **vars(limits),
            "unit": "subject" if by_subject else "row",
            "copy": copy.as_posix(),
        }
        with self.log.open("a", encoding="utf-8") as file:
            file.write(json.dumps(entry) + "\n")
        return self.log.parent / copy


def _check_entry(name: str, key: str, value: Any) -> None:
    if key == "min_rows":
        check_whole(name, value)
    elif key in ("epsilon", "budget"):
        check_positive(name, value)
    elif key == "columns":
        if not (isinstance(value, list) and all(isinstance(each, str) for each in value)):
            raise FedSkewError(f'{name} must be a list of names, such as ["age", "sex"].')
    elif not (isinstance(value, str) and value):
        raise FedSkewError(f"{name} must be a name in quotes.")


def _spent(entries: Sequence[dict[str, Any]]) -> float:
    """The sum of the surveys' epsilons. Each counts as often as one of its rounds was answered."""
    answers = Counter((e["survey"], e["epsilon"], e["delta"], e["round"]) for e in entries if e["epsilon"])
    times: dict[tuple[str, float, float], int] = {}
    for (survey, epsilon, delta, _), count in answers.items():
        times[survey, epsilon, delta] = max(times.get((survey, epsilon, delta), 0), count)
    # Rounded, three times 0.1 keep to a budget of 0.3.
    return round(math.fsum(epsilon * count for (_, epsilon, _), count in times.items()), 9)
