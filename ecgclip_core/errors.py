"""Errors that the user can put right. The command line prints their text and no traceback."""


class InputError(ValueError):
    """Bad input. The message names the thing, the cause and the way out."""


class DataAbsentError(InputError):
    """A cohort is missing, or too incomplete to give a result. It costs only the cells that need it."""
