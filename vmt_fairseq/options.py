"""Declare, resolve and validate the options of flat config classes."""

import contextlib
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import field, fields

from omegaconf import DictConfig

from vmt_fairseq.errors import Refusal


def define_option[Value](default: Value, help_text: str) -> Value:
    """Return a dataclass field, from which Fairseq generates a flag."""
    return field(default=default, metadata={"help": help_text})


def get_flag(name: str) -> str:
    """Return the command-line flag of the field `name`."""
    return "--" + name.replace("_", "-")


def resolve_config[Config](
    config_class: type[Config], cfg: object, preset: Mapping[str, object]
) -> Config:
    """Return a plain `config_class` with the values of `cfg`, else of `preset`, else its defaults.

    Presets are applied here instead of in argparse, so that they also apply under Hydra.
    """
    values = {item.name: getattr(cfg, item.name, None) for item in fields(config_class)}  # type: ignore[arg-type]
    return config_class(**{**preset, **{k: v for k, v in values.items() if v is not None}})


def validate_range(
    cfg: object, names: Iterable[str], minimum: float, maximum: float = math.inf
) -> None:
    """Report all options among `names` that are set and outside [`minimum`, `maximum`]."""
    rule = f"at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
    errors = [
        f"{get_flag(name)} must be {rule}, but is {value}"
        for name in names
        if (value := getattr(cfg, name)) is not None
        and not (minimum <= value <= maximum and math.isfinite(value))
    ]
    if errors:
        raise Refusal("; ".join(errors) + ".")


def parse_training_flags(flags: Sequence[str]) -> DictConfig:
    """Return the config that `fairseq-train` would build from `flags`."""
    # Importing Fairseq registers the plugin, which imports this module.
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf

    error_output = io.StringIO()
    try:
        with contextlib.redirect_stderr(error_output):
            args = options.parse_args_and_arch(options.get_training_parser(), list(flags))
    except SystemExit:
        raise Refusal(error_output.getvalue().rpartition("error: ")[2].strip()) from None
    return convert_namespace_to_omegaconf(args)
