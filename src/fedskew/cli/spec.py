"""Recipe values as the command line spells them: name:key=value,key=value."""

import inspect
import re
from pathlib import Path
from typing import Any

from fedskew.core.errors import FedSkewError
from fedskew.core.locations import location
from fedskew.core.text import suggest
from fedskew.splitting.catalogue import find_protocol
from fedskew.splitting.partition import load
from fedskew.splitting.recipe import Recipe
from fedskew.splitting.schemes.base import Scheme
from fedskew.splitting.schemes.sizes import LongTail, SizeLaw
from fedskew.splitting.schemes.strata import Strata, Subclasses
from fedskew.splitting.shifts.base import Shift
from fedskew.splitting.shifts.levels import LevelLaw
from fedskew.splitting.values import Value, as_list, spelling, subclasses

_WORDS = {"true": True, "false": False, "none": None}
_DEEPEST = 8
# The options that can hold another value.
_INNER: dict[str, type[Value]] = {"by": Strata, "scheme": Scheme, "shift": Shift}


def _known(base: type[Value]) -> dict[str, type[Value]]:
    import fedskew

    public = (cls for cls in (base, *subclasses(base)) if getattr(fedskew, cls.__name__, None) is cls)
    return {spelling(cls.__name__): cls for cls in public if cls not in (Scheme, Shift, SizeLaw)}


def _head(text: str) -> tuple[str, str]:
    """The name, spelled the command line's way, and the arguments. Python's Name(...) is taken too."""
    call = re.fullmatch(r"([\w-]+)\((.*)\)", text.strip(), re.DOTALL)
    name, _, rest = (call[1], "", call[2]) if call else text.partition(":")
    return spelling(name.strip()).replace("_", "-"), rest


def _pieces(text: str) -> list[str]:
    """Cut at the commas that are outside brackets and quotes."""
    pieces, depth = [""], 0
    for token in re.findall(r"""(?<!\w)"[^"]*"|(?<!\w)'[^']*'|.""", text, re.DOTALL):
        depth += (token in ("[", "(", "{")) - (token in ("]", ")", "}"))
        if not 0 <= depth <= _DEEPEST:
            break
        if token == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += token
    if depth:
        raise FedSkewError(f"The brackets in {text[:80]!r} do not match, or are nested too deeply.")
    return [piece.strip() for piece in pieces if piece.strip()]


def _unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _literal(text: str) -> Any:
    """A number, a truth value, text, or a list or a mapping of them. Nothing is evaluated."""
    if len(pieces := _pieces(text)) > 1:
        return [_literal(piece) for piece in pieces]
    if text[:1] in ("[", "(") and text[-1:] in ("]", ")"):
        return [_literal(piece) for piece in _pieces(text[1:-1])]
    if text[:1] == "{" and text[-1:] == "}":
        return dict(map(_pair, _pieces(text[1:-1])))
    if re.fullmatch(r"[-+]?(0|[1-9]\d{0,30})", text):
        return int(text)
    if re.fullmatch(r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)", text):
        return float(text)
    return _WORDS.get(text.lower(), _unquoted(text))


def _pair(text: str) -> tuple[Any, Any]:
    if not (pair := re.fullmatch(r"""("[^"]*"|'[^']*'|[^:,\[({]+?)\s*:\s*([^\[({]+)""", text)):
        raise FedSkewError(f"A mapping is written as {{9:1,2:0}}, and {text[:80]!r} is no pair of that form.")
    return _literal(pair[1]), _literal(pair[2])


def _is_level_law(text: str) -> bool:
    name, rest = _head(text)
    return bool(rest) and name in _known(LevelLaw)


def _takes_more(key: str, text: str) -> bool:
    """Whether an option holds a value whose own options may follow."""
    return bool(re.match(r"[\w-]+:", text)) and (key in _INNER or _is_level_law(text))


def parse_value(text: str, base: type[Value], flag: str) -> Any:
    """The value of class `base` that `text` spells."""
    if re.sub(r"\{[^{}]*\}", "", text).count(":") > 100:
        raise FedSkewError(f"{flag} holds too many values inside each other.")
    known, (name, rest) = _known(base), _head(text)
    name = next((key for key in known if key.replace("-", "") == name.replace("-", "")), name)
    if name not in known:
        raise FedSkewError(f"{flag} does not know {name!r}.{suggest(name, sorted(known))}")
    parameters = inspect.signature(known[name]).parameters
    given, last = dict[str, str](), ""
    for piece in _pieces(rest):
        named = re.fullmatch(r"([\w-]+)\s*=\s*(.*)", piece, re.DOTALL)
        key = named[1].lower().replace("-", "_") if named else ""
        # Options that this value lacks, or has already, go to the value inside it.
        inner = next((k for k in given if _takes_more(k, given[k])), None)
        if named and key in parameters and key not in given:
            given[last := key] = named[2]
        elif named and inner is not None:
            given[last := inner] += f",{piece}"
        elif key in given:
            raise FedSkewError(f"{flag} {text} gives {key} twice.")
        elif named:
            raise FedSkewError(
                f"{flag} {name} has no option {key!r}.{suggest(key, list(parameters)) if parameters else ''}"
            )
        elif base is LevelLaw and len(given) < len(parameters):
            given[next(key for key in parameters if key not in given)] = piece
        elif given:
            # The rest of a bare list.
            given[last] += f",{piece}"
        elif parameters:
            given[last := next(iter(parameters))] = piece
        else:
            raise FedSkewError(f"{flag} {name} takes no options.")
    if lacking := [
        key for key, entry in parameters.items() if entry.default is entry.empty and key not in given
    ]:
        raise FedSkewError(f"{flag} {name} needs {lacking[0]}, as in {name}:{lacking[0]}=...")

    def parsed(key: str, item: str) -> Any:
        if key == "by":
            return parse_strata(item) if known[name] is Subclasses else _unquoted(item)
        if key == "real":
            return _real_clients(location(_unquoted(item)))
        if key in _INNER:
            return parse_value(item, _INNER[key], flag)
        return parse_value(item, LevelLaw, flag) if _is_level_law(item) else _literal(item)

    return known[name](**{key: parsed(key, item) for key, item in given.items()})


def _real_clients(path: Path) -> Any:
    """A saved diagnosis, a survey, a split, a folder with a file for each client, or a table of counts."""
    from fedskew.cli.source import SourceFlags, own_clients, saved_diagnosis

    if (found := saved_diagnosis(path)) is not None:
        return found
    if path.suffix.lower() == ".npz":
        return load(path)
    data = SourceFlags().open(str(path))
    if data.origin.clients is None:
        return data
    if data.label is None:
        raise FedSkewError(
            f"{path} does not say which column is its label. Diagnose it, and pass that result."
        )
    return own_clients(data, path)


def parse_recipe(text: str) -> Recipe:
    """A published protocol's name, with any changes to its own parameters."""
    name, _, rest = text.partition(":")
    protocol, changes = find_protocol(name), {}
    for piece in re.split(r",(?=\s*[\w-]+\s*=)", rest) if rest.strip() else ():
        key, _, item = (each.strip() for each in piece.partition("="))
        if key not in protocol.parameters or key in changes or not item:
            known = ",".join(
                f"{each}={usual}".replace(" ", "") for each, usual in protocol.parameters.items()
            )
            raise FedSkewError(
                f"--recipe cannot take {piece[:80]!r}. The parameters of {protocol.name} are "
                f"{known or 'none'}. Change anything else with its flag, such as --clients."
            )
        changes[key] = _literal(item)
    return Recipe.named(protocol.name, **changes)


def parse_strata(text: str) -> Any:
    """Bins, Clusters or RarestLabel, or else a column's name. In quotes, it is always a column."""
    return parse_value(text, Strata, "--over") if _head(text)[0] in _known(Strata) else _unquoted(text)


def parse_sizes(text: str) -> Any:
    """A law, or a list of counts or shares."""
    if re.match(r"\s*[\[(\d.-]", text):
        sizes = _literal(text.strip())
        return sizes if isinstance(sizes, list) else [sizes]
    return parse_value(text, SizeLaw, "--sizes")


def parse_keep(text: str) -> Any:
    """LongTail, row numbers, or a column's name."""
    if _head(text)[0].replace("-", "") == "longtail":
        return parse_value(text, LongTail, "--keep")
    return list(as_list(_literal(text))) if re.fullmatch(r"[\[\d][\d\s,\]]*", text) else _unquoted(text)


def parse_clients(text: str) -> Any:
    """A share, or a list of numbers and names."""
    given = _literal(text.strip())
    return given if isinstance(given, float) else list(as_list(given))
