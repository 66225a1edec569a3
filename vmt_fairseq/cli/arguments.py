"""Arguments that several subcommands share."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from vmt_fairseq.inference.model_directory import import_user_directory
from vmt_fairseq.inference.translator import Translator
from vmt_fairseq.text.readers import STDIN


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"must be a positive integer, but is {text!r}")
    return int(text)


def parse_positive_float(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise ArgumentTypeError(f"must be a positive number, but is {text!r}")
    return value


def add_direction_arguments(parser: ArgumentParser) -> None:
    text = "a code or an English name, such as"
    parser.add_argument("-s", "--source-lang", required=True, metavar="LANG", help=f"{text} en")
    parser.add_argument("-t", "--target-lang", required=True, metavar="LANG", help=f"{text} de")


def add_encoding_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--encoding", default="utf-8", help="of the text files (default: utf-8)")


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model directory")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="(default: cpu)")
    add_user_dir_argument(parser)


def add_user_dir_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--user-dir", help="the plugin that registers the model's architecture")


def add_search_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--beam", type=parse_positive_int, default=5, metavar="N", help="beam size (default: 5)"
    )
    parser.add_argument("--no-split", action="store_true", help="do not split lines into sentences")
    parser.add_argument(
        "--engine",
        choices=["auto", "fairseq"],
        default="auto",
        help="auto uses CTranslate2 where the model allows it",
    )


def add_input_arguments(parser: ArgumentParser) -> None:
    text = "(default: standard input)"
    parser.add_argument("file", type=Path, nargs="?", default=STDIN, metavar="FILE", help=text)
    add_encoding_argument(parser)


def add_columns_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        nargs=2,
        metavar=("SOURCE", "TARGET"),
        help="the columns of a table, by header name or by number from 1",
    )


def add_bitext_arguments(parser: ArgumentParser) -> None:
    text = "two line-aligned files, source first, or one table"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=text)
    add_direction_arguments(parser)
    add_columns_argument(parser)
    add_encoding_argument(parser)


def add_seed_argument(parser: ArgumentParser, purpose: str) -> None:
    parser.add_argument("--seed", type=int, default=1, help=f"seed for {purpose} (default: 1)")


def create_translator(args: Namespace) -> Translator:
    if args.user_dir:
        import_user_directory(args.user_dir)
    return Translator(args.model, getattr(args, "engine", "auto"), args.device)


def resolve_direction(translator: Translator, args: Namespace) -> tuple[str, str]:
    return translator.directory.resolve_direction(args.source_lang, args.target_lang)
