"""Greedy decoding, sampling, and scoring for `fairseq-generate`."""

# Importing Fairseq registers the plugin, which imports this package. Doing it first ensures that no
# module here is partially initialized at that time.
import fairseq  # noqa: F401
