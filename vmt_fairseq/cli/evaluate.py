"""Translate the source side of a bitext, and score it with sacreBLEU and chrF."""

import json
import unicodedata
from argparse import ArgumentParser, Namespace

from vmt_fairseq.errors import Refusal

from .arguments import (
    add_bitext_arguments,
    add_model_arguments,
    add_search_arguments,
    create_translator,
    resolve_direction,
)
from .streams import print_input_report, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_bitext_arguments(parser)
    add_search_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")


def run_command(args: Namespace) -> None:
    from vmt_fairseq.scoring import compute_scores
    from vmt_fairseq.text.bitext import read_bitext, validate_bitext_paths
    from vmt_fairseq.text.records import InputReport

    translator, report = create_translator(args), InputReport()
    languages = resolve_direction(translator, args)
    validate_bitext_paths("evaluate", args.files, languages)
    options = languages, args.columns, args.encoding, report
    pairs = []
    for record in read_bitext("evaluate", args.files, *options, raw=True):
        if len(args.files) == 1 and not all(record.sentences):
            report.add_dropped(record, "empty")
        else:
            source, reference = record.sentences
            pairs.append((source, unicodedata.normalize("NFC", reference)))  # as the output is
    print_input_report(report)
    if not pairs:
        raise Refusal(f"{args.files[0]} has no sentence pairs.")
    sources, references = zip(*pairs, strict=True)
    translations = translator.translate(sources, *languages, args.beam, not args.no_split)
    hypotheses = list(show_progress(translations, len(sources), "translating"))
    scores = compute_scores(hypotheses, references, languages[1])
    if args.json:
        print(json.dumps(scores))
    else:
        print(f"BLEU {scores['bleu']:.2f}  {scores['bleu_signature']}")
        print(f"chrF {scores['chrf']:.2f}  {scores['chrf_signature']}")
