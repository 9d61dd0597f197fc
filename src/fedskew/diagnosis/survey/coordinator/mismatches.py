"""What did not match between the sites, and who was left out, as findings."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from fedskew.diagnosis.findings import LeftOut, Mismatch, Respelled
from fedskew.diagnosis.survey.coordinator.agree import Held, columns_held, has_label, names_the_site
from fedskew.diagnosis.survey.messages import AgreedColumn, Census, Maps, Matrix, Name, Round, key_of

_KINDS = {"number": "numbers", "date": "dates", "category": "categories", "text": "free text"}


def left_out(rounds: Sequence[Round], maps: Maps) -> Iterator[LeftOut]:
    """The sites that answered once, and are not in the result."""
    members, why = {member.client for member in rounds[1].question.members}, defaultdict(list)
    for answer in rounds[0].answers:
        if not isinstance(answer.body, Census):
            why["small"].append(answer.client)
        elif answer.client not in members:
            why["features" if has_label(answer.body, maps.label) else "label"].append(answer.client)
    yield from (LeftOut(why[reason], reason) for reason in ("small", "label", "features") if why[reason])
    for before, each in pairwise(rounds):
        # The last round can be open a second time, without the sites that left it.
        staying = {one.client for one in each.answers or each.question.members}
        asked = [answer.client for answer in before.answers if answer.client in members]
        if silent := [client for client in asked if client not in staying]:
            yield LeftOut(silent, "silent", each.question.round)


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


def respelled(maps: Maps) -> Iterator[Respelled]:
    """The values that were matched although sites spell them differently."""
    for column in filter(None, [maps.label, *maps.columns]):
        if pairs := [pair for spellings in column.values for pair in pairwise(spellings)]:
            yield Respelled(None if column is maps.label else column.name, pairs)
