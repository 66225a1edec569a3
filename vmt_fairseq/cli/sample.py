"""Sample z for diverse translations, or for paraphrases if -s and -t are the same language."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.readers import read_lines

from .arguments import (
    add_input_arguments,
    add_model_arguments,
    add_seed_argument,
    create_translator,
    parse_positive_float,
    parse_positive_int,
)
from .streams import count_lines, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("-s", dest="source", metavar="LANG", help="the input language")
    parser.add_argument(
        "-t", dest="target", metavar="LANG", required=True, help="the output language"
    )
    parser.add_argument(
        "-n",
        "--count",
        type=parse_positive_int,
        default=5,
        help="output lines for each input line (default: 5)",
    )
    parser.add_argument(
        "--spread",
        type=parse_positive_float,
        default=1.0,
        help="factor on the standard deviation of z (default: 1)",
    )
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--prior", action="store_true", help="sample from the prior, without input")
    mode.add_argument(
        "--interpolate", nargs=2, metavar="SENTENCE", help="interpolate between two sentences"
    )
    add_seed_argument(parser, "sampling")


def run_command(args: Namespace) -> None:
    import torch

    if not args.source and not args.prior:
        raise Refusal("-s is required, except with --prior.")
    translator = create_translator(args)
    torch.manual_seed(args.seed)
    texts: Iterable[str]
    if args.prior:
        texts = translator.sample_prior(args.target, args.count, args.spread)
    elif args.interpolate:
        first, last = args.interpolate
        texts = translator.interpolate(first, last, args.source, args.target, args.count)
    else:
        lines = read_lines(args.file, args.encoding)
        groups = translator.sample(lines, args.source, args.target, args.count, args.spread)
        line_count = count_lines(args.file, args.encoding)
        texts = (text for group in show_progress(groups, line_count, "sampling") for text in group)
    for text in texts:
        print(text)
