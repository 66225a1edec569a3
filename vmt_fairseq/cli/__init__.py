"""The `vmt` command. A subcommand imports its implementation only when it runs."""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence

from vmt_fairseq.errors import Refusal

from . import (
    convert,
    embed,
    evaluate,
    export,
    mine,
    prepare,
    report,
    sample,
    score,
    train,
    translate,
)
from .streams import configure_standard_streams, discard_output, validate_output_is_not_input

_COMMANDS = (
    prepare,
    train,
    convert,
    translate,
    evaluate,
    export,
    embed,
    mine,
    score,
    sample,
    report,
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    try:
        configure_standard_streams()
        args = _parse_arguments(list(sys.argv[1:] if argv is None else argv))
        logging.basicConfig(level=logging.WARNING, format="warning: %(message)s")
        validate_output_is_not_input(args)
        status = args.run_command(args)
        sys.stdout.flush()
        return status or 0
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # as under `| head`
        discard_output()
        return 128 + signal.SIGPIPE
    except Refusal as refusal:
        message = str(refusal)
    except OSError as error:
        if error.filename:
            message = f"cannot access {error.filename}: {error.strerror}."
        else:
            message = f"cannot write the output: {error.strerror or error}."
            discard_output()
    print(f"error: {message}", file=sys.stderr)
    return 1


def _parse_arguments(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="vmt", description="Train and use a bidirectional translator, starting from raw text."
    )
    subparsers = parser.add_subparsers(title="commands", dest="command", required=True)
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        subparser = subparsers.add_parser(
            name,
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
            add_help=module is not train,
        )
        module.add_arguments(subparser)
        subparser.set_defaults(run_command=module.run_command, parser=subparser)
    args, _ = parser.parse_known_args(words)
    # Only the subcommand's own parser accepts options between its positional arguments.
    if args.command == "train":
        args, fairseq_flags = args.parser.parse_known_args(words[1:])
        args.fairseq_flags = fairseq_flags
        return args
    return args.parser.parse_intermixed_args(words[1:])
