"""Keep working a user's shift that has a field of its own called `clients` or `on`.

Such classes were written before every shift had those two. A dataclass would give the user's field the place
of the inherited one, ahead of all others, which changes the order of the arguments.
"""

import inspect
from abc import ABCMeta
from typing import TYPE_CHECKING, Any, Protocol

SCOPE = ("clients", "on")
# A user's shift may also derive from a protocol, whose metaclass this one must then extend.
if TYPE_CHECKING:
    _Meta = ABCMeta
else:
    _Meta = type(Protocol)


class OwnFieldsInOrder(_Meta):
    """Puts a subclass's fields in the order in which they were written, before `__init__` is made of them."""

    __instancecheck__ = ABCMeta.__instancecheck__

    def __setattr__(cls, name: str, item: Any) -> None:
        if name == "__dataclass_fields__" and not all(item[each].metadata.get("added") for each in SCOPE):
            ours = [base for base in cls.__mro__ if isinstance(base, OwnFieldsInOrder)][-1]
            written = (
                f for base in cls.__mro__[::-1] if base is not ours for f in inspect.get_annotations(base)
            )
            item |= {each: item.pop(each) for each in dict.fromkeys(written) if each in item}
        super().__setattr__(name, item)


def is_inherited(shift: Any, name: str) -> bool:
    """Whether `clients` or `on` means for this shift what it means for all."""
    maker = next(base for base in type(shift).__mro__ if "__init__" in vars(base))
    field = vars(maker).get("__dataclass_fields__", {}).get(name)
    return field is not None and bool(field.metadata.get("added")) and not hasattr(type(shift), name)
