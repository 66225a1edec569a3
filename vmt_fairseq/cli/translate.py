"""Translate text, with one output line for each input line."""

import sys
from argparse import ArgumentParser, Namespace

from vmt_fairseq.inference.translator import DEFAULT_BUFFER_SIZE
from vmt_fairseq.text.readers import STDIN, is_stream, read_lines

from .arguments import (
    add_direction_arguments,
    add_input_arguments,
    add_model_arguments,
    add_search_arguments,
    create_translator,
    parse_positive_int,
    resolve_direction,
)
from .streams import count_lines, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    add_direction_arguments(parser)
    add_search_arguments(parser)
    parser.add_argument(
        "--buffer",
        type=parse_positive_int,
        metavar="N",
        help=f"lines to read at a time (default: 1 from a terminal, else {DEFAULT_BUFFER_SIZE})",
    )


def run_command(args: Namespace) -> None:
    translator = create_translator(args)
    languages = resolve_direction(translator, args)
    line_count = count_lines(args.file, args.encoding)
    if args.no_split and not is_stream(args.file):
        pipeline = translator.create_pipeline(*languages, split=False)
        pipeline.validate_lengths(read_lines(args.file, args.encoding))
    is_interactive = args.file == STDIN and sys.stdin.isatty()
    buffer_size = args.buffer or (1 if is_interactive else DEFAULT_BUFFER_SIZE)
    lines = read_lines(args.file, args.encoding)
    translations = translator.translate(
        lines, *languages, args.beam, not args.no_split, buffer_size
    )
    for line_number, line in enumerate(show_progress(translations, line_count, "translating"), 1):
        print(line, flush=line_number % buffer_size == 0)
