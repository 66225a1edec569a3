"""Keep the user's paths out of the files of a model directory, which is meant to be shared."""

import os
from argparse import Namespace
from collections.abc import Sequence

PATH_PLACEHOLDER = "<path>"


def get_flag_value(word: str) -> str:
    """Return the part of `--option=value` after the equals sign, or else `word`."""
    return word.partition("=")[2] if word.startswith("--") else word


def redact_flags(words: Sequence[str]) -> list[str]:
    return [
        word.removesuffix(value) + PATH_PLACEHOLDER
        if os.sep in (value := get_flag_value(word))
        else word
        for word in words
    ]


def redact_config(value: object) -> object:
    """Return a copy of a config in builtin containers, without the strings that are paths."""
    match value:
        case str() if os.sep in value:
            return PATH_PLACEHOLDER
        case dict():
            return {key: redact_config(item) for key, item in value.items()}
        case list():
            return list(map(redact_config, value))
        case Namespace():  # the config of a legacy component
            return Namespace(**{key: redact_config(item) for key, item in vars(value).items()})
    return value
