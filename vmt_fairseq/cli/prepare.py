"""Convert raw text into a data directory for training."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from .arguments import (
    add_columns_argument,
    add_direction_arguments,
    add_encoding_argument,
    add_seed_argument,
    parse_positive_int,
)


def add_arguments(parser: ArgumentParser) -> None:
    add_direction_arguments(parser)
    for option, action, text in (
        ("--train", "append", "a bitext: two line-aligned files, or one table (TSV, CSV, xlsx)"),
        ("--valid", "append", "validation pairs (default: about 5%% of --train, at most 1,000)"),
        ("--test", "append", "test pairs, for fairseq-generate"),
        ("--mono-source", "extend", "monolingual text in the source language"),
        ("--mono-target", "extend", "monolingual text in the target language"),
    ):
        parser.add_argument(
            option,
            type=Path,
            nargs="+",
            action=action,
            default=[],
            required=option == "--train",
            metavar="FILE",
            help=f"{text}; repeatable",
        )
    parser.add_argument(
        "--destdir", type=Path, required=True, metavar="DATA", help="a new directory"
    )
    add_columns_argument(parser)
    add_encoding_argument(parser)
    parser.add_argument(
        "--vocab-size",
        type=parse_positive_int,
        metavar="N",
        help="number of subwords (default: depends on the size of the text)",
    )
    parser.add_argument(
        "--vocab-from", type=Path, metavar="MODEL", help="reuse this model's vocabulary, for --init"
    )
    parser.add_argument("--moses", action="store_true", help="normalize and tokenize with Moses")
    parser.add_argument(
        "--max-length",
        type=parse_positive_int,
        default=250,
        metavar="N",
        help="drop training sentences with more subwords (default: 250)",
    )
    add_seed_argument(parser, "the validation split")


def run_command(args: Namespace) -> None:
    from vmt_fairseq.text.corpus_staging import PreprocessingConfig
    from vmt_fairseq.text.domain_relevance import get_monolingual_scale
    from vmt_fairseq.text.languages import get_language_codes
    from vmt_fairseq.text.preprocessing import prepare_data

    result = prepare_data(
        PreprocessingConfig(
            languages=get_language_codes(args.source_lang, args.target_lang),
            train=args.train,
            valid=args.valid,
            test=args.test,
            monolingual=(args.mono_source, args.mono_target),
            output_directory=args.destdir,
            columns=args.columns,
            encoding=args.encoding,
            vocab_size=args.vocab_size,
            vocab_from=args.vocab_from,
            moses=args.moses,
            max_length=args.max_length,
            seed=args.seed,
        )
    )
    manifest = result.manifest
    for name, report in result.reports.items():
        dropped = f", dropped {report.format_drop_counts()}" if report.drop_counts else ""
        print(f"{name}: kept {manifest.corpora[name]['kept']}{dropped}")
        for line in report.format_details():
            print(f"  {line}")
    for language, relevance in manifest.relevance.items():
        if (scale := get_monolingual_scale(relevance)) < 1:
            print(
                f"mono {language} differs in domain from the validation text (relevance "
                f"{relevance:.2f}): it gets {scale:.0%} of its usual weight"
            )
    print(f"vocabulary: {manifest.pieces} subwords\nfirst pairs:")
    for pair in result.first_pairs:
        for language, sentence in zip(manifest.languages, pair, strict=True):
            print(f"  {language}: {sentence}")
    print(f"wrote {args.destdir}")
