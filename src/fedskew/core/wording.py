"""Messages name flags in the shell, and arguments in Python."""

from contextvars import ContextVar

IN_SHELL = ContextVar("in_shell", default=False)
_FLAGS = {"x": "features", "kinds": "kind", "shifts": "shift"}


def either(python: str, shell: str) -> str:
    """Whichever of two wordings fits the caller."""
    return shell if IN_SHELL.get() else python


def option(name: str, value: object = "") -> str:
    """An argument as the caller would type it: min_size=5, or --min-size 5."""
    return either(f"{name}={value}", f"--{_FLAGS.get(name, name).replace('_', '-')} {value}".rstrip())


def force() -> str:
    """How the caller allows an output to be replaced."""
    return either("overwrite=True", "--force")
