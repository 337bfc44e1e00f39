"""The failures that callers tell apart."""


class InputError(ValueError):
    """Something the user gave is wrong. The message names the file, line or key, and the mend."""


class RunError(RuntimeError):
    """The work could not be done, for a reason that the message explains in full."""


class DivergedError(RunError):
    """The training loss stopped being a finite number."""
