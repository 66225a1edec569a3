"""List the plugin's `fairseq-train` flags in the help of `vmt train`."""

from argparse import ArgumentParser
from dataclasses import fields
from enum import EnumType
from typing import get_args

from fairseq.tasks.translation import TranslationConfig

from vmt_fairseq.criterions.config import ElboConfig
from vmt_fairseq.models.transformer import VaeSeq2Seq
from vmt_fairseq.optim.lr_scheduler import DecayToZeroConfig
from vmt_fairseq.optim.muon import MuonConfig
from vmt_fairseq.options import get_flag
from vmt_fairseq.tasks.config import VariationalTaskConfig

_SECTIONS = {
    "model options": VaeSeq2Seq.config,
    "task options (variational_translation)": VariationalTaskConfig,
    "criterion options (variational_elbo)": ElboConfig,
    "optimizer options (muon)": MuonConfig,
    "scheduler options (decay_to_zero)": DecayToZeroConfig,
}
_HIDDEN_FIELDS = {
    "trained_on",
    "format_version",
    *(item.name for item in fields(TranslationConfig)),
}


def add_plugin_options(parser: ArgumentParser) -> None:
    """Add the flags to `parser`, only for printing its help."""
    architectures = ", ".join([*VaeSeq2Seq.presets, "vae_lstm"])
    parser.add_argument(
        "--arch", help=f"{architectures} (default: depends on the data and the time)"
    )
    for title, config_class in _SECTIONS.items():
        group = parser.add_argument_group(title)
        for item in fields(config_class):
            if item.name in _HIDDEN_FIELDS or not (text := item.metadata.get("help")):
                continue
            if item.type is bool:
                group.add_argument(get_flag(item.name), action="store_true", help=text)
                continue
            value_type = (get_args(item.type) or [item.type])[0]
            choices = list(map(str, value_type)) if isinstance(value_type, EnumType) else None
            default = "" if item.default in (None, "") else f" (default: {item.default})"
            metavar = None if choices else "VALUE"
            group.add_argument(
                get_flag(item.name), choices=choices, metavar=metavar, help=text + default
            )
