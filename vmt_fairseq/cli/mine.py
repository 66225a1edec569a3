"""Find translation pairs in two monolingual files, and print margin, source and target."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vmt_fairseq.errors import Refusal
from vmt_fairseq.inference.translator import DEFAULT_MARGIN_THRESHOLD
from vmt_fairseq.text.normalization import normalize_text
from vmt_fairseq.text.readers import is_stream, read_lines

from .arguments import (
    add_direction_arguments,
    add_encoding_argument,
    add_model_arguments,
    create_translator,
    resolve_direction,
)
from .streams import count_lines, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("source", type=Path, metavar="SOURCE", help="text in the source language")
    parser.add_argument("target", type=Path, metavar="TARGET", help="text in the target language")
    add_direction_arguments(parser)
    add_encoding_argument(parser)
    parser.add_argument(
        "--threshold",
        type=float,
        default=DEFAULT_MARGIN_THRESHOLD,
        help="the minimum margin; raise it for higher precision (default: %(default)s)",
    )


def run_command(args: Namespace) -> None:
    from vmt_fairseq.text.bitext import validate_bitext_paths
    from vmt_fairseq.text.table_formats import format_scored_row

    translator, paths = create_translator(args), (args.source, args.target)
    languages = resolve_direction(translator, args)
    if any(map(is_stream, paths)):
        raise Refusal("mine reads each text twice, so SOURCE and TARGET must be files, not pipes.")
    validate_bitext_paths("mine", paths, languages)
    sources, targets = (
        show_progress(
            read_lines(path, args.encoding), count_lines(path, args.encoding), "embedding"
        )
        for path in paths
    )
    pairs = translator.mine(
        sources,
        targets,
        *languages,
        args.threshold,
        lambda blocks: show_progress(blocks, len(blocks), "searching", " blocks"),
    )
    source_lines = _read_selected_lines(args.source, args.encoding, {p.source for p in pairs})
    target_lines = _read_selected_lines(args.target, args.encoding, {p.target for p in pairs})
    for pair in pairs:
        print(
            format_scored_row([pair.margin], [source_lines[pair.source], target_lines[pair.target]])
        )


def _read_selected_lines(path: Path, encoding: str, indices: set[int]) -> dict[int, str]:
    lines = enumerate(read_lines(path, encoding))
    return {index: normalize_text(line) for index, line in lines if index in indices}
