"""The files of format version 1: shown field by field, and a finished survey's sums put to today's tests."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, get_args

import numpy as np

from fedskew.core.arrays import Array, Counts, Mask
from fedskew.core.files import reading
from fedskew.core.text import printable
from fedskew.diagnosis.diagnosis import Diagnosis, put_into_words
from fedskew.diagnosis.model import verdict
from fedskew.diagnosis.model.compare import LEAST_OVERLAP, Contrast, Test, any_of, remembered, single_out
from fedskew.diagnosis.model.moments import TINY
from fedskew.diagnosis.model.probe import BY_SIMPLICITY
from fedskew.diagnosis.model.regression import Basis, Values
from fedskew.diagnosis.model.rows import LabelKind
from fedskew.diagnosis.result import (
    ALPHA,
    NEGLIGIBLE,
    QUESTIONS,
    Answer,
    Cause,
    CauseName,
    Details,
    LeftOut,
    Outlook,
    Result,
    Standouts,
    Training,
    UnequalSizes,
    Way,
    grade_of,
)
from fedskew.diagnosis.survey.checks import need
from fedskew.diagnosis.survey.messages import ROUNDS, Name
from fedskew.diagnosis.survey.spelling import key_of

_RECORDS = {"request": "Question", "summary": "Answer", "survey": "Study"}
_WARNING = "Its sums are exact, and rows can be rebuilt from such sums. Treat {} as you would the rows."
_CONVERTED = (
    "This result was converted from a survey of format version 1. It lacks the biases, the scores on "
    "everyone's rows, swapped labels, and figures on single labels and columns. Start a new survey for those."
)
# What a summary's losses are of, and what a statistic tells of its column. A last loss counts the rows.
_LOSSES = np.array(["mean", "shared", "own-bias", "groups", *["alone"] * 3, *["personalised"] * 3, "rows"])
_ASPECTS = np.array(["level", "spread", "gaps", "categories"])
# The sums of residuals that tell of a site's slopes.
_SLOPES = ("by feature", "by prediction", "slope", "noise")
# A number with so few values is a scale, any of which a site may have withheld.
_SHORT_SCALE = 16


@dataclass(frozen=True)
class OldFile:
    """A request, a summary or a survey. Its `record` is the file's JSON, with the arrays in their places."""

    holds: str
    round: int
    client: Name
    done: bool
    record: Any

    def in_plain_words(self) -> str:
        """What the file holds, for whoever has to judge it."""
        head = f"A {self.holds} of round {self.round}, in format version 1."
        warning = _WARNING.format("its survey's files")
        return "\n".join([head, warning, "", *map(printable, _lines(self.record, ""))])

    def in_full(self) -> Any:
        """All that it holds, for JSON."""
        return _walked(self.record, lambda array: np.ma.masked_invalid(array).tolist())

    def result(self) -> Diagnosis:
        """The diagnosis of a finished survey."""
        with reading("This survey", "one of format version 1, since it is damaged"):
            result = _Survey(self.record["rounds"]).result()
            return put_into_words(result, [f"{_CONVERTED} {_WARNING.format('its files')}"], shift=False)


def read(arrays: Mapping[str, Array], meta: Mapping[str, Any]) -> OldFile:
    """`arrays` are all of a file's entries but its `meta`. Call it within `files.reading`."""
    left = dict(arrays)
    holds = str(left.pop("holds"))
    need(left.pop("format_version") == 1, "it has an unknown format version")

    def taken(place: dict[str, str]) -> Array:
        name = place["entry"]
        need(name in left, f"it lacks the entry {name!r}")
        need(left[name].dtype.kind in "biuf", f"{name} holds no numbers")
        # NaN marks the end of a column that is not sent.
        need(name.endswith(".ends") or np.isfinite(left[name]).all(), f"{name} is not all numbers")
        return left.pop(name)

    record = _walked(meta["record"], taken)
    if unseen := [*left, *(meta.keys() - {"record", "written_by"})]:
        raise ValueError(f"it has an entry {unseen[0]!r} that belongs to nothing")
    need(record["is"] == _RECORDS[holds], f"it holds no {holds}")
    if holds == "survey":
        number, done = len(record["rounds"]), bool(record["rounds"][-1]["answers"])
    elif holds == "request":
        number, done = 1 + (record["maps"] is not None) + (record["pooled"] is not None), False
    else:
        number, done = record["round"], False
    need(number in range(1, ROUNDS + 1) and (number == ROUNDS or not done), "its rounds are out of order")
    return OldFile(holds, number, record.get("client", ""), done, record | {"written_by": meta["written_by"]})


def _walked(item: Any, change: Callable[[Any], Any]) -> Any:
    """A record with a change to each array, or to each reference to one."""
    if isinstance(item, np.ndarray) or (isinstance(item, dict) and item.keys() == {"entry"}):
        return change(item)
    if isinstance(item, dict):
        return {name: _walked(part, change) for name, part in item.items()}
    return [_walked(part, change) for part in item] if isinstance(item, list) else item


def _lines(item: Any, path: str) -> Iterator[str]:
    if isinstance(item, np.ndarray):
        yield f"{path}: an array of shape {item.shape}"
    elif isinstance(item, dict) or (
        isinstance(item, list) and any(isinstance(part, dict | list | np.ndarray) for part in item)
    ):
        for name, part in item.items() if isinstance(item, dict) else enumerate(item):
            yield from _lines(part, f"{path}.{name}" if path else str(name))
    else:
        yield f"{path}: {item!r}"


class _Whole(Contrast):
    """The test of values of which only the total variance is known, so that none is tested by itself."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.z, self.value_p = np.zeros_like(self.apart), np.ones(self.apart.shape[1])


class _Survey:
    """The sums of the sites that answered all rounds. A site's rows count as `subjects` of equal weight."""

    def __init__(self, rounds: Sequence[Any]) -> None:
        self.rounds, request, last = rounds, rounds[-1]["question"], rounds[-1]["answers"]
        self.maps, self.pooled, self.clients = request["maps"], request["pooled"], [a["client"] for a in last]
        bodies = [{answer["client"]: answer["body"] for answer in each["answers"]} for each in rounds]
        self.first, self.second, self.third = ([each[client] for client in self.clients] for each in bodies)
        self.cells = [{tuple(key): cells for key, cells in body["cells"]} for body in self.third]
        self.sizes, self.rows = (np.array([body[name] for body in self.first]) for name in ("size", "rows"))
        self.counts = np.array([body["sums"]["strata"] for body in self.second])
        self.fewest, self.everyone = np.array([a["min_rows"] for a in last]), np.ones(len(last), bool)
        crowding = [next(iter(cells.values()))["crowding"][0] for cells in self.cells]
        self.subjects, self.none = np.square(self.rows) / crowding, np.zeros(len(last))
        # Nothing is allowed for, and nothing has noise.
        empty = np.zeros((len(last), 0))
        self.basis = Basis(self.subjects[:, None, None], np.arange(1), empty, empty, np.empty(0))
        self.aspects, self.rows_each = self.maps["features"]["aspects"], (self.rows / self.subjects)[:, None]
        self.label: LabelKind = "none"
        if self.maps["label"] is not None:
            self.label = "number" if self.maps["label"]["kind"] == "number" else "classes"
        self.slack = self._slacks()

    def _values(self, sums: Array, squares: Array, crowding: Array | None, unit: float | None) -> Values:
        products, none = np.zeros((len(sums), 0, sums.shape[1])), self.none
        sums, squares = sums / self.rows_each, squares / np.square(self.rows_each)
        return Values(sums, none, squares, none, products, self.basis.sums_noise, crowding, unit)

    def _of_cells(self, key: tuple[str, str], unit: float | None = None, axes: Array | None = None) -> Values:
        """The strata's sums side by side; with `axes`, only along those."""
        parts = [cells[key] for cells in self.cells]
        strata = max(part["stratum"].max(initial=0) for part in parts) + 1
        need(strata <= self.counts.shape[1], "it has sums of unknown labels")
        sums = np.zeros((len(parts), strata, parts[0]["sums"].shape[1]))
        for site, part in zip(sums, parts, strict=True):
            site[part["stratum"]] = part["sums"]
        sums = sums.reshape(len(parts), -1)
        own, second = (np.array([part[name].sum() for part in parts]) for name in ("own", "second"))
        crowding = sums.shape[1] * second / np.maximum(np.square(own) * (1 - 1 / self.subjects), TINY)
        # A large site's distance from the others varies as their rows do.
        share = self.subjects / self.subjects.sum()
        crowding = (1 - share) * crowding + share * (share @ crowding - share * crowding) / (1 - share)
        within = (own - np.square(sums).sum(axis=1) / self.subjects).clip(0) / sums.shape[1]
        if axes is not None:
            sums = sums @ axes
        squares = np.square(sums) / self.subjects[:, None] + within[:, None]
        return self._values(sums, squares, crowding.clip(1, sums.shape[1]), unit)

    def _of_columns(self, question: str) -> Values:
        _, _, sums, _, own = np.stack([dict(body["aspects"])[question] for body in self.third], axis=1)
        variance = (own.sum(axis=0, dtype=np.float64) / self.rows.sum()).clip(1e-6)
        return self._values(sums / np.sqrt(variance), own / variance, None, None)

    def _contrast(self, values: Values, among: Mask, slack: Array, margin: Array | float = 0) -> Contrast:
        """A site's chi-square up to its `slack` does not count, nor its effect up to the `margin`."""
        # A site's own rows pull the pooled mean towards it.
        rest = 1 - self.subjects / self.subjects.sum()
        faked = slack / (self.subjects * np.square(rest) * values.sums.shape[1])
        if values.crowding is None:
            return Contrast(values, self.basis, among, margin + faked)
        return _Whole(values, self.basis, among, margin + faked * values.crowding)

    def _test(self, values: Values, slack: Array, margin: Array | float = 0) -> Test:
        return remembered(lambda among: self._contrast(values, among, slack, margin).comparison())

    def _chi_square(self, counts: Array, rows: Array) -> Array:
        expected = np.outer(rows, counts.sum(axis=0)) / rows.sum()
        return np.asarray(np.square(counts - expected) / (expected + TINY) / self.rows_each)

    def _faked(self, counts: Array, dropped: bool = False) -> Array:
        """What a site's chi-square may owe to zeros that hide small counts, of rows `dropped` or kept."""
        rate = counts.sum(axis=0) / (self.rows @ (counts > 0) + TINY)
        hidden = np.minimum(np.outer(self.rows, rate), (self.fewest[:, None] - 1) * self.rows_each)
        filled = np.where(counts > 0, counts, hidden)
        rows = filled.sum(axis=1) if dropped else self.rows
        faked = self._chi_square(counts, self.rows) - self._chi_square(filled, rows)
        return np.asarray(faked.clip(0).sum(axis=1))

    def _of_scales(self, sites: Iterable[tuple[Sequence[str], Any]]) -> Array:
        """Sites x the values of all short scales: their rows, from each site's names and runs of numbers."""
        tables: dict[str, dict[float, Array]] = defaultdict(lambda: defaultdict(self.none.copy))
        for site, (names, runs) in enumerate(sites):
            for name, means, counts in zip(names, runs["means"].T, runs["counts"].T, strict=True):
                if len(table := tables[key_of(name)]) <= _SHORT_SCALE:
                    for value, count in zip(means[counts > 0], counts[counts > 0], strict=True):
                        table[value][site] += count
        short = [table for table in tables.values() if len(table) <= _SHORT_SCALE]
        return np.column_stack([self.none, *(counts for table in short for counts in table.values())])

    def _slacks(self) -> dict[str, Array]:
        """What withholding may have added to each question. Rows of a rare label were left out whole."""
        known, totals = np.stack([dict(body["aspects"])["P(x)"][:2] for body in self.third], axis=1)
        counted = np.isin(_ASPECTS[self.aspects["aspect"]], ["gaps", "categories"])
        scales = self._of_scales((body["number_names"], body["numbers"]) for body in self.first)
        features = self._faked(np.hstack([totals[:, counted], (known - totals)[:, counted], scales]))
        # The rows whose category has no name look like a category of their own.
        unnamed = [{key_of(name): t["unnamed"] for name, t in body["categories"]} for body in self.first]
        names = [key_of(column["name"]) for column in self.maps["columns"]]
        table = np.array([[each.get(name, 0) for name in names] for each in unnamed])
        features += self._chi_square(table, self.rows).sum(axis=1)
        if self.label != "number":
            labels = self._faked(self.counts, dropped=True)
            return {"P(y)": labels, "P(x)": features + labels, "P(x|y)": features, "P(y|x)": labels}
        # A run of labels fell to one side of an edge as a whole, which rounds each range at both ends.
        labels = np.square(self.counts.shape[1] * (self.fewest - 1)) / 6 / self.subjects
        labels += self._faked(self._of_scales((["label"], body["label"]) for body in self.first))
        return {"P(y)": labels, "P(x)": features, "P(x|y)": features, "P(y|x)": self.none}

    def _tests(self, slack: Mapping[str, Array]) -> dict[str, Test]:
        tests: dict[str, list[Test]] = defaultdict(list)
        for question, name in self.cells[0]:
            # What the components leave out counts as a few more of them.
            unit = self.maps["features"]["to_linear"].shape[1] if name.startswith("rest") else None
            if question != "P(y|x)":
                tests[question].append(self._test(self._of_cells((question, name), unit), slack[question]))
        if len(self.aspects["field"]):
            for question, _ in self.third[0]["aspects"]:
                tests[question].append(self._test(self._of_columns(question), slack[question]))
        return {question: any_of(each) for question, each in tests.items()}

    def _of_residuals(self, names: Sequence[str], slack: Array, margin: Array | float = 0) -> Test:
        losses = np.sum([body["fit"]["losses"] for body in self.third], axis=0)
        units = dict.fromkeys(names, max(losses[0] / losses[-1], TINY)) | {"noise": None}
        keys = [("P(y|x)", name) for name in names if ("P(y|x)", name) in self.cells[0]]
        return any_of(self._test(self._of_cells(key, units[key[1]]), slack, margin) for key in keys)

    def _beyond_labels(self) -> bool:
        """Whether the features differ in a direction in which no site's labels lie apart."""
        start, tests = 1, []
        for name, whitening in self.pooled["means"]["whitening"]:
            place, scatter = slice(start, start + len(whitening)), np.zeros(whitening.shape)
            for sums in (body["sums"] for body in self.second):
                rows, totals = sums["mass"].sum(axis=1, keepdims=True), sums["by_label"][:, place]
                apart = (totals - rows * totals.sum(axis=0) / rows.sum()) @ whitening
                scatter += apart.T @ (apart / (rows + TINY))
            start, free = place.stop, len(whitening) + 1 - len(self.pooled["means"]["by_label"])
            if free > 0:
                values = self._of_cells(("P(x)", name), axes=np.linalg.eigh(scatter)[1][:, :free])
                tests.append(self._test(values, self.slack["P(x)"]))
        return bool(tests) and any_of(tests)(self.everyone).p_value <= ALPHA

    def _answers(self) -> tuple[dict[str, Answer], dict[str, Test]]:
        tests, plain = self._tests(self.slack), self._tests(dict.fromkeys(QUESTIONS, self.none))
        doubts = {}
        if "P(x|y)" not in tests:
            reason = "labels are missing" if self.label == "none" else "there are no features"
            doubts = dict.fromkeys(QUESTIONS - tests.keys(), reason)
        elif self.third[0]["fit"] is None:
            doubts["P(y|x)"] = "the survey fitted no model of the label"
        elif plain["P(x)"](self.everyone).p_value <= ALPHA:
            doubts["P(y|x)"] = "the features may differ, and a version 1 survey's sums cannot allow for that"
        else:
            for each, slack in ((tests, self.slack["P(y|x)"]), (plain, self.none)):
                each["base rate"] = self._of_residuals(["residual"], slack)
                # The model was fitted to these very rows, and more closely to those of large sites.
                each["slopes"] = self._of_residuals(_SLOPES, slack, NEGLIGIBLE)
                each["P(y|x)"] = any_of([each["base rate"], each["slopes"]])
        shared = self.counts.sum() - self.counts.max(axis=0).sum()
        if "P(x|y)" in tests and shared < LEAST_OVERLAP * (self.rows.sum() - self.rows.max()):
            doubts["P(x|y)"] = "the clients do not overlap: they have too few labels in common"
        for question in plain.keys() & QUESTIONS:
            if plain[question](self.everyone).p_value <= ALPHA:
                doubts[question] = "sites withheld rare labels or values, which may have made the difference"
        found = {name: test(self.everyone) for name, test in tests.items()}
        if "P(x|y)" in found and self.slack["P(y|x)"].any():
            # Leaving out rare classes moves these two. They cannot truly differ unless P(y) or P(x|y) does.
            floor = min(found["P(y)"].p_value, found["P(x|y)"].p_value)
            for question in found.keys() & {"P(x)", "P(y|x)"}:
                found[question] = replace(found[question], p_value=max(found[question].p_value, floor))
        return verdict.decide(found, doubts, "too few rows to compare the clients"), tests

    def _causes(self, differing: set[str], tests: Mapping[str, Test]) -> dict[CauseName, Test]:
        labels, features, within, given_x = (question in differing for question in QUESTIONS)
        if given_x and (within or not labels) and tests["slopes"](self.everyone).p_value <= ALPHA:
            slopes = tests["slopes"]
            if labels and self.label == "classes":
                # Shares cannot pass 0 or 1, so up to half of a base rate's effect shows in the slopes too.
                margin = NEGLIGIBLE + tests["base rate"](self.everyone).site_effect / 2
                slopes = self._of_residuals(_SLOPES, self.slack["P(y|x)"], margin)
            return {"labelling": tests["slopes"]} if slopes(self.everyone).p_value <= ALPHA else {}
        # Another labelling beside a label mix moves all three too.
        if labels and features and within and not self._beyond_labels():
            return {}
        of_cause: dict[CauseName, str] = {"features": "P(x|y)" if labels else "P(x)", "label-mix": "P(y)"}
        return {name: tests[of_cause[name]] for name in verdict.causes_of(labels, features, within, False)}

    def _columns(self, questions: Sequence[str]) -> list[dict[str, Any]]:
        """The columns that differ in all of these questions."""
        names = []
        for column in self.maps["columns"]:
            if column["as_fields"]:
                prefix = "x" if len(self.maps["columns"]) == 1 else column["name"]
                need(column["width"] <= len(self.aspects["field"]), "a column has the wrong width")
                names += [f"{prefix}{j}" for j in range(column["width"])]
            elif not column["as_block"]:
                names.append(column["name"])
        values, rows = [self._of_columns(question) for question in questions], dict[str, dict[str, Any]]()
        found = [self._contrast(each, self.everyone, self.slack["P(x)"]) for each in values]
        p_values = np.max([each.value_p for each in found], axis=0) * len(self.aspects["field"])
        shares = found[0].value_share
        for j in sorted(np.flatnonzero(p_values <= ALPHA), key=lambda j: -shares[j]):
            name, how = names[self.aspects["field"][j]], str(_ASPECTS[self.aspects["aspect"][j]])
            odd = single_out(self._test(values[-1].only(np.array([j])), self.slack["P(x)"]), self.everyone)
            row = {"column": name, "differs": {}, "effect": float(shares[j]), "p_value": float(p_values[j])}
            rows.setdefault(name, row)["differs"].setdefault(how, [self.clients[k] for k in odd.sites])
        return list(rows.values())

    def _left_out(self) -> list[LeftOut]:
        found: dict[tuple[Any, int], list[Name]] = defaultdict(list)
        excused, label = self.rounds[1]["question"]["excused"], self.maps["label"]
        for client, body in ((each["client"], each["body"]) for each in self.rounds[0]["answers"]):
            if body is None:
                found["small", 1].append(client)
            elif client in excused:
                form = "Runs" if self.label == "number" else "Tally"
                fits = label is None or (body["label"] is not None and body["label"]["is"] == form)
                found["features" if fits else "label", 1].append(client)
        for number, pair in enumerate(pairwise(self.rounds), 2):
            before, after = ([answer["client"] for answer in each["answers"]] for each in pair)
            if silent := [client for client in before if client not in after and client not in excused]:
                found["silent", number] = silent
        return [LeftOut(clients, *why) for why, clients in found.items()]

    def _label_names(self) -> list[Any]:
        if self.label == "number":
            edges = [f"{edge:.4g}" for edge in self.maps["labels"]["edges"]]
            return [f"up to {edge}" for edge in edges] + [f"over {edges[-1]}" if edges else "all"]
        if self.label == "none":
            return []
        names = [*(spellings[0] for spellings in self.maps["label"]["values"]), "(other)"]
        return names[: self.counts.shape[1]]

    def result(self) -> Result:
        """The facts of the diagnosis."""
        (answers, tests), clients, causes = self._answers(), self.clients, {}
        differing = {question for question, answer in answers.items() if answer.status == "differs"}
        columns = []
        of_causes = self._causes(differing, tests)
        if "features" in of_causes and len(self.aspects["field"]):
            columns = self._columns(["P(x)", "P(x|y)"] if "P(y)" in differing else ["P(x)"])
        for name, test in of_causes.items():
            odd = single_out(test, self.everyone)
            size = max([test(self.everyone).effect, *(row["effect"] for row in columns)])
            # Of two clients, neither is the odd one.
            named = tuple(clients[k] for k in odd.sites if len(clients) > 2)
            causes[name] = Cause(size, grade_of(size), named, odd.widespread)
        kinds, also_fits = verdict.name_kinds(answers, causes.keys())
        if differing and not causes:
            also_fits |= {"mixed", verdict.FEATURE_SKEW, verdict.CONCEPT}
        found = Standouts([client for cause in causes.values() for client in cause.clients])
        found.columns, found.findings = [row["column"] for row in columns], [*self._left_out()]
        if verdict.sizes_matter(self.sizes):
            kinds.add("quantity-skew")
            found.findings.append(UnequalSizes(int(self.sizes.min()), int(self.sizes.max())))
        ways = None
        if self.third[0]["fit"] is not None:
            group_of = {each["client"]: each["group"] for each in self.rounds[-1]["question"]["members"]}
            group = np.unique([group_of[client] for client in clients], return_inverse=True)[1]
            ways = _outlook([body["fit"] for body in self.third], self.sizes, group, clients)
        blank = dict.fromkeys(["label", "observed", "expected", "slope", "overlap", "bias", "bias_interval"])
        groups = {client: g for g, members in enumerate(ways.groups if ways else ()) for client in members}
        by_client = [
            {"client": client, "rows": int(self.sizes[k]), **blank, "group": groups.get(client, 0)}
            | {"gain": float(ways.gains[k]) if ways else None}
            | {"causes": [name for name in causes if client in causes[name].clients]}
            for k, client in enumerate(clients)
        ]
        names, has_images = self._label_names(), any(each["kind"] == "image" for each in self.maps["columns"])
        counts = self.counts if names else None
        details = Details(clients, self.sizes, names, counts, {}, self.label, has_images)
        sampled = self.rows + [body["dropped"] for body in self.first]
        facts = causes, answers, ways, found, by_client, columns, self.sizes, sampled, details
        return Result(frozenset(kinds), frozenset(also_fits), *facts, bias_spread=None, unreliable=())


def _outlook(fits: Sequence[Any], sizes: Counts, group: Array, clients: Sequence[Name]) -> Outlook:
    """The ways to train, by the sites' held-out losses. Each site counts by its size."""
    losses, weights = np.array([fit["losses"] for fit in fits]), sizes / sizes.sum()
    rows, means = losses[:, -1], losses / losses[:, -1:]
    pooled, of_means = weights @ means, losses[:, :, None] * means[:, None, :]
    # The losses of a site that withheld their products vary as those of the others do, or as sites do.
    sent = {k: fit["loss_products"] for k, fit in enumerate(fits) if fit["loss_products"] is not None}
    usual = (of_means.sum(axis=0) - np.outer(losses.sum(axis=0), rows @ means) / rows.sum()) / (len(rows) - 1)
    if sent:
        usual = sum(each - of_means[k] for k, each in sent.items()) / rows[list(sent)].sum()
    products = sum(
        (weights[k] / rows[k]) ** 2 * sent.get(k, of_means[k] + rows[k] * usual) for k in range(len(rows))
    )

    def gain(way: str, over: str = "mean") -> tuple[float, tuple[float, float], Array]:
        """Its value, its range at about 95% confidence, and each site's."""
        contrast = np.zeros(len(pooled))
        for name, sign in ((over, 1), (way, -1)):
            contrast[np.where(name == _LOSSES, pooled, np.inf).argmin()] += sign / max(pooled[0], TINY)
        value, by_site = float(pooled @ contrast), means @ contrast
        # The label's variance is an estimate too.
        contrast[0] -= value / max(pooled[0], TINY)
        error = float(np.sqrt(max(float(contrast @ products @ contrast), 0)))
        return value, (value - 2 * error, value + 2 * error), by_site

    # A group for every client is training alone.
    ways = [way for way in BY_SIMPLICITY if way != "groups" or 0 < group.max() < len(group) - 1]
    ranked = sorted(ways, key=lambda way: -gain(way)[0])

    def will_do(way: Way) -> bool:
        loss, (least, _), _ = gain(ranked[0], way)
        # Training alone is the noisiest way, so doubt is no reason to leave the federation.
        return loss <= NEGLIGIBLE or (way != "alone" and least <= 0)

    advice = next(filter(will_do, ways))
    if advice != "groups" and gain("groups", "own-bias")[1][0] <= 0:
        group = np.zeros_like(group)
    training = {}
    for way in get_args(Way):
        score, (low, high), by_site = gain(way)
        by_client = dict(zip(clients, by_site.tolist(), strict=True))
        training[way] = Training(score, (low, min(high, 1)), by_client, None, gain(way, "shared")[1])
    groups = tuple(tuple(clients[k] for k in np.flatnonzero(group == g).tolist()) for g in np.unique(group))
    joined = next(way for way in [advice, *ranked] if way != "alone")
    return Outlook(training, advice, None, groups, *gain(joined, "alone"), [], [], [])
