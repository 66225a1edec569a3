"""Train a model for both directions. The same command resumes an interrupted run."""

import time
from argparse import Action, ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from .arguments import parse_positive_float


class _HelpAction(Action):
    """Imports Fairseq only when help is requested."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from vmt_fairseq.training.option_help import add_plugin_options

        # Fix the usage line first, so that it stays short.
        parser.usage = f"{parser.format_usage().removeprefix('usage: ').rstrip()} [FLAG ...]"
        add_plugin_options(parser)
        parser.print_help()
        parser.exit()


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("-h", "--help", action=_HelpAction, nargs=0, help="show this help and exit")
    parser.epilog = "Any other flag after DATA goes to fairseq-train, and overrides the plan."
    parser.add_argument("data", metavar="DATA", help="a data directory from vmt prepare")
    parser.add_argument(
        "--save-dir", type=Path, required=True, metavar="MODEL", help="a new directory"
    )
    parser.add_argument(
        "--minutes",
        type=parse_positive_float,
        metavar="N",
        help="time budget (default: the number of updates depends on the size of the data)",
    )
    parser.add_argument(
        "--init",
        type=Path,
        metavar="MODEL",
        help="start from this model, on data prepared with --vocab-from",
    )


def run_command(args: Namespace) -> int:
    start_time = time.monotonic()
    from vmt_fairseq.training.runner import TrainingCommand, train_model

    command = TrainingCommand(args.data, args.save_dir, args.minutes, args.init, args.fairseq_flags)
    signal_number = train_model(command, partial(print, flush=True), start_time)
    return 128 + signal_number if signal_number else 0
