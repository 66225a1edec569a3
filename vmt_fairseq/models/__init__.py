"""Variational encoder-decoder models. A new architecture imports its base classes from here."""

# Importing Fairseq registers the plugin, which imports this package. Doing it first ensures that no
# module here is partially initialized at that time.
import fairseq  # noqa: F401

from .encoder_decoder import LatentMemory
from .variational import VariationalConfig, VariationalModel

__all__ = ["LatentMemory", "VariationalConfig", "VariationalModel"]
