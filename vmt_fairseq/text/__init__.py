"""Read text files and convert them to token IDs. This package imports neither torch nor Fairseq."""
