"""Patches to Fairseq's commands and layers."""

import functools
import importlib.util
import itertools
import os
import sys
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from types import TracebackType

from fairseq import hub_utils, options, utils
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig

from vmt_fairseq.errors import Refusal

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_HELP_FLAGS = ("-h", "--help")


def apply_patches() -> None:
    _accept_package_name_as_user_dir()
    _allow_colons_in_paths()
    _separate_bf16_from_tpu()
    _include_components_in_help()
    _report_refusals_in_commands()
    _disable_encoder_fast_path()
    _use_task_bpe_in_hub()
    _ignore_deprecation_warnings()


def _accept_package_name_as_user_dir() -> None:
    """Bug: --user-dir must be a path, and the same string by which the package was imported."""
    upstream = utils.import_user_module

    @functools.wraps(upstream)
    def import_user_module(args: Namespace | DictConfig) -> None:
        path = Path(getattr(args, "user_dir", None) or "")
        if path.name != _PACKAGE_DIRECTORY.name:
            upstream(args)
        elif len(path.parts) > 1 and path.resolve() != _PACKAGE_DIRECTORY.resolve():
            warnings.warn(f"--user-dir {path}: using {_PACKAGE_DIRECTORY} instead", stacklevel=1)

    utils.import_user_module = import_user_module


def _allow_colons_in_paths() -> None:
    """Bug: every colon separates two paths, even in the name of a directory that exists."""
    upstream = utils.split_paths

    @functools.wraps(upstream)
    def split_paths(paths: str, separator: str = os.pathsep) -> list[str]:
        parts, result = upstream(paths, separator), []
        while parts:
            lengths = range(len(parts), 1, -1)
            length = next((n for n in lengths if os.path.exists(separator.join(parts[:n]))), 1)
            result.append(separator.join(parts[:length]))
            parts = parts[length:]
        return result

    utils.split_paths = split_paths


def _separate_bf16_from_tpu() -> None:
    """Bug: --bf16 enables TPU mode, even where torch_xla is not installed."""
    upstream = options.parse_args_and_arch

    @functools.wraps(upstream)
    def parse_args_and_arch(*args: object, **kwargs: object) -> object:
        result = upstream(*args, **kwargs)
        parsed = result if isinstance(result, Namespace) else result[0]
        if getattr(parsed, "bf16", False) and not importlib.util.find_spec("torch_xla"):
            parsed.tpu = False
        return result

    options.parse_args_and_arch = parse_args_and_arch


def _include_components_in_help() -> None:
    """Bug: --help exits in the first parsing pass, before any task or model has added its flags."""
    upstream = options.parse_args_and_arch

    @functools.wraps(upstream)
    def parse_args_and_arch(
        parser: ArgumentParser,
        input_args: Sequence[str] | None = None,
        parse_known: bool = False,
        suppress_defaults: bool = False,
        modify_parser: Callable[[ArgumentParser], None] | None = None,
    ) -> object:
        words = sys.argv[1:] if input_args is None else input_args
        if set(_HELP_FLAGS).isdisjoint(words):
            return upstream(parser, input_args, parse_known, suppress_defaults, modify_parser)
        pass_indices = itertools.count()

        def print_help_in_second_pass(parser: ArgumentParser) -> None:
            if modify_parser:
                modify_parser(parser)
            if next(pass_indices):
                parser.print_help()
                parser.exit()

        words = [word for word in words if word not in _HELP_FLAGS]
        return upstream(parser, words, modify_parser=print_help_in_second_pass)

    options.parse_args_and_arch = parse_args_and_arch


def _report_refusals_in_commands() -> None:
    """Bug: Fairseq's commands have no way to end with an error message instead of a traceback."""
    upstream = options.parse_args_and_arch

    def print_exception(
        kind: type[BaseException], error: BaseException, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Refusal):
            print(f"error: {error}", file=sys.stderr)
        else:
            sys.__excepthook__(kind, error, traceback)

    @functools.wraps(upstream)
    def parse_args_and_arch(
        parser: ArgumentParser,
        input_args: Sequence[str] | None = None,
        *args: object,
        **kwargs: object,
    ) -> object:
        # Only a command parses sys.argv. A program that sets its own hook keeps it.
        if input_args is None and sys.excepthook is sys.__excepthook__:
            sys.excepthook = print_exception
        return upstream(parser, input_args, *args, **kwargs)

    options.parse_args_and_arch = parse_args_and_arch


def _disable_encoder_fast_path() -> None:
    """Bug: a loaded post-norm encoder fails in torch with "Mask Type should be defined"."""
    upstream = TransformerEncoderLayerBase.__init__

    @functools.wraps(upstream)
    def initialize(self: TransformerEncoderLayerBase, *args: object, **kwargs: object) -> None:
        upstream(self, *args, **kwargs)
        self.can_use_fastpath = False

    TransformerEncoderLayerBase.__init__ = initialize


def _use_task_bpe_in_hub() -> None:
    """Bug: unlike the commands, `from_pretrained` does not call the task's `build_bpe`."""
    upstream = hub_utils.GeneratorHubInterface.__init__

    @functools.wraps(upstream)
    def initialize(
        self: hub_utils.GeneratorHubInterface, cfg: DictConfig, task: FairseqTask, models: object
    ) -> None:
        upstream(self, cfg, task, models)
        if hasattr(task, "begin_training"):  # Other tasks keep the upstream behavior.
            self.bpe = task.build_bpe(cfg.bpe)

    hub_utils.GeneratorHubInterface.__init__ = initialize


def _ignore_deprecation_warnings() -> None:
    """Bug: Fairseq's calls to torch and Hydra raise warnings that users cannot act on."""
    warnings.filterwarnings("ignore", message=r"`torch\.cuda\.amp\.", module=r"fairseq\.")
    warnings.filterwarnings("ignore", message="'pin_memory' argument is set as true")
    warnings.filterwarnings("ignore", category=UserWarning, module=r"hydra\.")
    # These are attributed to the calling module, so they can be matched only by their text.
    for message in (
        "Support for mismatched key_padding_mask",
        r"\s*'.*' is validated against ConfigStore schema",
        r"\s*The version_base parameter is not specified",
    ):
        warnings.filterwarnings("ignore", message=message)
