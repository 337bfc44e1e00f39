"""The failures that callers tell apart."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names the file, line or key, and the mend."""


class DivergedError(RuntimeError):
    """The training loss stopped being a finite number."""
