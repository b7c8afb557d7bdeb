"""The failures that users see. Each carries one line that names its cause."""

import difflib
from collections.abc import Iterable


class LadderError(Exception):
    """Base of every expected failure. Commands print it and exit with `exit_status`."""

    exit_status = 2


class BadInput(LadderError, ValueError):
    """A size, name, file or option is malformed."""


class Unavailable(LadderError, ValueError):
    """A well-formed request that this rung, or this machine, cannot serve."""


class TooLarge(Unavailable):
    """The problem does not fit this machine."""


class KernelFailure(LadderError, RuntimeError):
    """The driver or a kernel failed while running."""

    exit_status = 1


def unknown(what: str, name: str, known: Iterable[str]) -> BadInput:
    """The error for a name that is not among `known`, with the nearest one if any is near."""
    names = list(known)
    by_lower = {each.lower(): each for each in names}
    near = difflib.get_close_matches(name.lower(), by_lower, n=1)
    hint = f"did you mean {by_lower[near[0]]!r}?" if near else f"choose from {', '.join(names) or 'none'}"
    return BadInput(f"unknown {what} {name!r}; {hint}")


def require_known(what: str, names: Iterable[str], known: Iterable[str], origin: object = None) -> None:
    """Raises for the first name that is not among `known`. `origin` is the file that holds it."""
    choices = list(known)
    for name in names:
        if name not in choices:
            error = unknown(what, name, choices)
            raise BadInput(f"{origin}: {error}") if origin else error
