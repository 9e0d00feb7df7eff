class Error(Exception):
    """The base of Mutoscope's exceptions. The message is meant for the user."""

    __module__ = "mutoscope"
    setting: str | None = None
    """The keyword that is at fault, if that is known."""


class InputError(Error, ValueError):
    """An argument or a file is wrong, or the job can't be done on this machine. Nothing has been written."""

    __module__ = "mutoscope"


class RunError(Error, RuntimeError):
    """Something failed while running, such as a full disk or a sampler that diverged."""

    __module__ = "mutoscope"


class Cancelled(Exception):
    """The library has stopped as it was asked to. Callers see whatever made them ask."""
