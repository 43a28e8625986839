"""Errors that the user can put right. The command line prints their text and no traceback."""

import importlib.util


class InputError(ValueError):
    """Bad input. The message names the thing, the cause and the way out."""


class DataAbsentError(InputError):
    """A cohort is missing, or too incomplete to give a result. It costs only the cells that need it."""


class PausedError(Exception):
    """Training was asked to pause, and its last step is in a checkpoint."""


def require_extra(module: str, extra: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise InputError(f"This needs the package {module}. Install it: pip install 'ecgclip[{extra}]'")
