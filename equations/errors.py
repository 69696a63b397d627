"""The error for bad input. It lives in the folder that every other one may import."""


class InputError(ValueError):
    """The data, an equation or an option cannot be used; the message names the cause."""
