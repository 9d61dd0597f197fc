"""From what the sites say of their columns to the columns of the study, and what did not match."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedskew.core.arrays import Array
from fedskew.core.errors import FedSkewError
from fedskew.core.text import either, joined
from fedskew.diagnosis.result import Mismatch
from fedskew.diagnosis.sample import MOST_CLASSES, MOST_FINDINGS
from fedskew.diagnosis.survey.histograms import CLEAR, Histogram
from fedskew.diagnosis.survey.messages import BLOCKS, AgreedColumn, Name, Value
from fedskew.diagnosis.survey.recoding import fits
from fedskew.diagnosis.survey.spelling import key_of, keys_of, shared_codes, told_apart

_KINDS = {"number": "numbers", "date": "dates", "category": "categories", "text": "free text"}


@dataclass(frozen=True)
class Matched:
    """A `column` of the study, and the sites that have it in a form that fits.

    Each of its categories has `spellings`, with the usual one first. A site's `codes` are those of the values
    that it has named.
    """

    column: AgreedColumn
    held: Mapping[Name, Histogram]
    spellings: Sequence[Sequence[Value]] = ()
    codes: Mapping[Name, Array] = field(default_factory=dict)

    @property
    def names(self) -> list[Value]:
        """Those of all categories, also of those that no request names."""
        return [spellings[0] for spellings in self.spellings]

    def own_codes(self, site: Name) -> list[int]:
        """The codes of the site's categories that no request names."""
        if site not in self.codes:
            return []
        return list(self.codes[site][shared_codes(self.held[site].column.values, self.column) < 0].tolist())

    def in_order(self, order: Sequence[int]) -> "Matched":
        """With these categories in this order. The others count among those without a name."""
        column = replace(self.column, values=[self.column.values[code] for code in order])
        new_code = np.full(len(self.spellings) + 1, len(order), np.int64)
        new_code[list(order)] = np.arange(len(order))
        codes = {site: new_code[codes] for site, codes in self.codes.items()}
        return Matched(column, self.held, [self.spellings[code] for code in order], codes)


def _matched(column: AgreedColumn, held: Mapping[Name, Histogram]) -> Matched:
    """Categories match whatever their spelling, unless one site has two spellings, as of a and A."""
    held = {site: each for site, each in held.items() if fits(each.column, column)}
    if column.kind in BLOCKS:
        ranges = [np.subtract(each.column.high, each.column.low) for each in held.values() if each.column.low]
        return Matched(replace(column, components=np.flatnonzero(np.any(ranges, axis=0)).tolist()), held)
    if column.kind not in ("category", "findings"):
        return Matched(column, held)
    apart = list({value: None for each in held.values() for value in told_apart(each.column.values)})
    keys = {site: keys_of(each.column.values, apart) for site, each in held.items()}
    groups: dict[Hashable, Counter[Value]] = defaultdict(Counter)
    for site, each in held.items():
        for key, value, count in zip(keys[site], each.column.values, each.counts.tolist(), strict=False):
            groups[key][int(value) if each.column.kind == "number" else value] += count
    most = MOST_FINDINGS if column.kind == "findings" else MOST_CLASSES
    common = sorted(groups, key=lambda key: groups[key].total(), reverse=True)[:most]
    spellings = {key: [value for value, _ in groups[key].most_common()] for key in common}
    common.sort(key=lambda key: (isinstance(spellings[key][0], str), spellings[key][0]))
    holders, code_of = (
        Counter(key for own in keys.values() for key in own),
        {k: c for c, k in enumerate(common)},
    )
    values = [spellings[key][0] if holders[key] > 1 else None for key in common]
    strict = [
        value
        for key, value in zip(common, values, strict=True)
        if isinstance(key, tuple) and value is not None
    ]
    codes = {
        site: np.array([code_of.get(key, len(common)) for key in own], np.int64) for site, own in keys.items()
    }
    return Matched(replace(column, values=values, strict=strict), held, [spellings[k] for k in common], codes)


def label_is_unknown() -> FedSkewError:
    """The error for sites that are too small to agree on their label."""
    return FedSkewError(
        "Too few sites have enough rows to say what their label holds. Start a new survey, and give the "
        f"label's classes or range with {either('codebook=', '--codebook')}."
    )


def agree_on_label(held: Mapping[Name, Histogram], rows: float) -> Matched | None:
    """The label as the sites with most rows have it, or None if most of all `rows` have none."""
    if sum(each.rows for each in held.values()) < rows / 2:
        return None
    filled = {site: each for site, each in held.items() if not each.column.is_blank}
    if not filled:
        raise label_is_unknown()
    sites = {
        kind: [s for s, each in filled.items() if each.column.kind == kind] for kind in ("number", "category")
    }
    if any(each.column.kind == "findings" for each in filled.values()):
        return _matched(AgreedColumn("label", "findings"), held)
    if sum(held[site].rows for site in sites["number"]) > sum(held[site].rows for site in sites["category"]):
        return _matched(AgreedColumn("label", "number"), held)
    label = _matched(AgreedColumn("label", "category"), held)
    if (odd := [s for s in sites["number"] if s not in label.held]) and not any(
        isinstance(n, str) for n in label.names
    ):
        raise FedSkewError(
            f"The label looks like a number at {joined(odd)}, and like classes at "
            f"{joined(sites['category'])}. Start a new survey, and say which it is with "
            f"{either('numeric=', '--numeric or --classes')}."
        )
    return label


def by_key(sites: Mapping[Name, Sequence[Histogram]]) -> dict[str, dict[Name, Histogram]]:
    """For each column's key, the sites that have it. A lone image, vector or text column goes by any name."""
    blocks = [[each.column.name for each in own if each.column.kind in BLOCKS] for own in sites.values()]
    names, lone = Counter(name for own in blocks for name in own), all(len(own) <= 1 for own in blocks)
    held: dict[str, dict[Name, Histogram]] = defaultdict(dict)
    for site, own in sites.items():
        for each in own:
            is_lone = lone and each.column.kind in BLOCKS
            held[key_of(names.most_common(1)[0][0] if is_lone else each.column.name)][site] = each
    return {key: held[key] for key in sorted(held)}


def agree_on_column(held: Mapping[Name, Histogram], sites: int) -> Matched | None:
    """A column in the kind that suits most sites, unless fewer than half have it or it is of no use."""
    filled = {site: each.column for site, each in held.items() if not each.column.is_blank}
    if len(held) < max(2, sites / 2) or not filled or _names_the_site(held):
        return None
    name = Counter(each.column.name for each in held.values()).most_common(1)[0][0]
    any_name = len({key_of(each.column.name) for each in held.values()}) > 1
    forms = Counter(
        AgreedColumn(name, each.kind, form=each.form, any_name=any_name) for each in filled.values()
    )
    # Of two sites, one can have codes where the other has categories.
    for column, _ in forms.most_common():
        if sum(fits(each, column) for each in filled.values()) >= min(2, len(filled)):
            found = _matched(column, held)
            return found if found.column.components or column.kind not in BLOCKS else None
    return None


def _names_the_site(held: Mapping[Name, Histogram]) -> bool:
    """Whether each site has one value of its own, as in a column that says where a row is from."""
    values = {}
    for site, each in held.items():
        if each.column.is_blank:
            continue
        if len(each.column.values) != 1 or each.column.cuts or each.counts[-1] > CLEAR * each.deviation:
            return False
        values[key_of(str(site))] = key_of(str(each.column.values[0]))
    own_names = any(site == value for site, value in values.items())
    return len(set(values.values())) == len(values) and (len(values) > 2 or own_names)


def _form(held: Histogram) -> str:
    return _KINDS.get(held.column.kind) or f"{held.column.kind}s of {held.column.form}"


def mismatches(
    everywhere: Mapping[Name, Histogram], matched: Matched | None, members: Sequence[Name]
) -> Iterator[Mismatch]:
    """How the `members` among the sites of round 1 differ in one column."""
    if not (held := {site: everywhere[site] for site in members if site in everywhere}):
        return
    filled = {
        site: _form(each) for site, each in held.items() if each.column.form or not each.column.is_blank
    }
    forms = Counter(filled.values())
    if matched is None:
        name = next(iter(held.values())).column.name
        if len(held) < len(members):
            yield Mismatch(name, "rare", list(held))
        elif len(forms) > 1:
            yield Mismatch(name, "clash", list(filled), *list(forms)[:2])
        else:
            yield Mismatch(name, "site" if _names_the_site(held) else "unnamed", [])
        return
    name = matched.column.name
    if absent := [site for site in members if site not in held]:
        yield Mismatch(name, "absent", absent)
    for other in sorted(
        {each.column.name for each in held.values() if key_of(each.column.name) != key_of(name)}
    ):
        yield Mismatch(name, "name", [site for site in held if held[site].column.name == other], other)
    unfit = {form for site, form in filled.items() if site not in matched.held}
    usual = next((form for form, _ in forms.most_common() if form not in unfit), "")
    for form in (form for form in forms if form != usual):
        odd = [site for site in filled if filled[site] == form]
        yield Mismatch(name, "kind" if form in unfit else "form", odd, form, usual)
