"""The exception for invalid input and options."""


class Refusal(ValueError):
    """Invalid input or options. The message names the cause and the fix."""
