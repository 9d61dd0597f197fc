"""Keep working a user's shift that uses, for something of its own, a name that `Shift` gained later."""

import dataclasses
import inspect
import sys
from types import MemberDescriptorType
from typing import Any, ClassVar

SCOPE = ("clients", "on")
_GAINED = (*SCOPE, "describe", "traits")


class _FieldOrder:
    """A dataclass places its fields as its last base does. Such a base has places, and no fields."""


def make_room(cls: type, root: type) -> None:
    """Prepare a new subclass of `root` to become a dataclass, as if `root` lacked those names."""
    for name in _GAINED:
        first, theirs = _holders(cls, name)[0], _users_holders(cls, name)
        if theirs and theirs[0] is not first:
            # A base that comes after fedskew's would be hidden.
            setattr(cls, name, vars(theirs[0])[name])
        elif not theirs and name in _annotated(cls):
            # A field without a default would inherit one.
            setattr(cls, name, dataclasses.field())
    bases = [base for base in cls.__mro__[::-1] if base is not root and not issubclass(base, _FieldOrder)]
    written = dict.fromkeys(name for base in bases for name in _annotated(base))
    if not written.keys().isdisjoint(SCOPE):
        # The user's field would take the place of the inherited one, ahead of the other arguments.
        names = [name for name in _annotated(root) if name not in written] + list(written)
        places = [(name, ClassVar, dataclasses.field(init=False)) for name in names]
        order = dataclasses.make_dataclass("Order", places, bases=(_FieldOrder,), init=False, frozen=True)
        cls.__bases__ += (order,)


def has_own(cls: type, name: str) -> bool:
    """Whether a user's class has a method, a constant or a default of that name."""
    members = (vars(base)[name] for base in _users_holders(cls, name))
    return any(not isinstance(member, MemberDescriptorType | dataclasses.Field) for member in members)


def is_inherited(shift: Any, name: str) -> bool:
    """Whether `clients` or `on` means for this shift what it means for all."""
    maker = _holders(type(shift), "__init__")[0]
    field = vars(maker).get("__dataclass_fields__", {}).get(name)
    return field is not None and bool(field.metadata.get("added")) and not has_own(type(shift), name)


def _holders(cls: type, name: str) -> list[type]:
    return [base for base in cls.__mro__ if name in vars(base)]


def _users_holders(cls: type, name: str) -> list[type]:
    return [base for base in _holders(cls, name) if not base.__module__.startswith("fedskew.")]


def _annotated(cls: type) -> list[str]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations are evaluated here for the first time, and may name what is not defined yet.
        return list(inspect.get_annotations(cls, format=Format.FORWARDREF))
    return list(inspect.get_annotations(cls))
