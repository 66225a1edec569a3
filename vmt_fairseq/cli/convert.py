"""Convert a checkpoint from fairseq-train into a model directory."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vmt_fairseq.inference.model_directory import import_user_directory
from vmt_fairseq.text.tokenizer import SENTENCEPIECE_FILE

from .arguments import add_user_dir_argument


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", type=Path, metavar="CHECKPOINT", help="such as checkpoint_best.pt"
    )
    parser.add_argument(
        "--data", required=True, metavar="DATA", help="the data that it was trained on"
    )
    parser.add_argument(
        "--destdir", type=Path, required=True, metavar="MODEL", help="a new directory"
    )
    add_user_dir_argument(parser)


def run_command(args: Namespace) -> None:
    from vmt_fairseq.training.conversion import convert_checkpoint

    if args.user_dir:
        import_user_directory(args.user_dir)
    convert_checkpoint(args.checkpoint, args.data, args.destdir)
    print(f"wrote {args.destdir}")
    if not (args.destdir / SENTENCEPIECE_FILE).exists():
        print(f"DATA has no {SENTENCEPIECE_FILE}, so the model cannot read raw text")
