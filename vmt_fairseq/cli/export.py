"""Write a CTranslate2 model that serves both directions without Fairseq or torch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model directory")
    parser.add_argument(
        "--destdir", type=Path, required=True, metavar="DIR", help="a new directory"
    )
    parser.add_argument(
        "--int8", action="store_true", help="quantize the weights: smaller and faster, but inexact"
    )


def run_command(args: Namespace) -> None:
    from vmt_fairseq.inference.export import export_model
    from vmt_fairseq.inference.model_directory import ModelDirectory

    export_model(ModelDirectory(args.model), args.destdir, args.int8)
    print(f"wrote {args.destdir}")
