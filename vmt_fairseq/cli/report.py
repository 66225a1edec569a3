"""Write a self-contained HTML page about a run."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vmt_fairseq.file_io import write_atomically

from .arguments import add_model_arguments, create_translator


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--output", type=Path, required=True, metavar="FILE.html", help="a new file"
    )
    parser.add_argument(
        "--data",
        type=Path,
        metavar="DATA",
        help="also show this data directory's validation pairs, their translations and latents",
    )


def run_command(args: Namespace) -> None:
    translator = create_translator(args)
    with write_atomically(args.output, overwrite=False) as file:
        file.write(translator.report(args.data).encode(errors="replace"))
    print(f"wrote {args.output}")
