"""Score each pair of a bitext for filtering, and print a table. Higher is better."""

from argparse import ArgumentParser, Namespace
from functools import partial
from itertools import tee

from vmt_fairseq.text.readers import is_stream

from .arguments import (
    add_bitext_arguments,
    add_model_arguments,
    add_seed_argument,
    create_translator,
    parse_positive_int,
    resolve_direction,
)
from .streams import print_input_report, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_bitext_arguments(parser)
    parser.add_argument(
        "--samples",
        type=parse_positive_int,
        default=16,
        metavar="N",
        help="samples of a sentence latent for the likelihood (default: 16)",
    )
    add_seed_argument(parser, "sampling")


def run_command(args: Namespace) -> None:
    import torch

    from vmt_fairseq.text.bitext import read_bitext, validate_bitext_paths
    from vmt_fairseq.text.records import InputReport
    from vmt_fairseq.text.table_formats import format_scored_row

    translator, report = create_translator(args), InputReport()
    languages = resolve_direction(translator, args)
    validate_bitext_paths("score", args.files, languages)
    read_records = partial(read_bitext, "score", args.files, languages, args.columns, args.encoding)
    is_streamed = any(map(is_stream, args.files))
    pair_count = None if is_streamed else sum(1 for _ in read_records(InputReport()))
    torch.manual_seed(args.seed)
    scored_pairs, printed_pairs = tee(record.sentences for record in read_records(report))
    results = translator.score(scored_pairs, *languages, args.samples)
    rows = zip(show_progress(results, pair_count, "scoring"), printed_pairs, strict=True)
    for index, (scores, pair) in enumerate(rows):
        if index == 0:
            print(*scores, *languages, sep="\t")
        print(format_scored_row(scores.values(), pair))
    print_input_report(report)
