"""Write a vector for each line, similar for a sentence and its translation."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from vmt_fairseq.file_io import write_atomically
from vmt_fairseq.text.readers import read_lines

from .arguments import add_input_arguments, add_model_arguments, create_translator
from .streams import count_lines, show_progress


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_input_arguments(parser)
    parser.add_argument("--lang", required=True, help="the language of the text")
    parser.add_argument("--output", type=Path, required=True, metavar="FILE.npy", help="a new file")


def run_command(args: Namespace) -> None:
    from numpy.lib.format import write_array_header_1_0

    translator = create_translator(args)
    vectors = translator.embed(read_lines(args.file, args.encoding), args.lang)
    line_count, row_count = count_lines(args.file, args.encoding), 0
    with write_atomically(args.output, overwrite=False) as file:

        def write_header() -> None:
            """NumPy pads the header, so it can be overwritten with the final `row_count`."""
            shape = row_count, translator.embedding_size
            write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})

        write_header()
        for vector in show_progress(vectors, line_count, "embedding"):
            file.write(vector.tobytes())
            row_count += 1
        file.seek(0)
        write_header()
    print(f"wrote {row_count} vectors of dimension {translator.embedding_size} to {args.output}")
