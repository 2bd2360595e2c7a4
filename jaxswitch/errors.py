"""The one exception that bad input raises."""


class InputError(ValueError):
    """The data, formula or options cannot be used. The message is one sentence that says why."""
