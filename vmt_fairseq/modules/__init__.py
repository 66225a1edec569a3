"""Distributions, layers and loss kernels, independent of tasks and models."""

# Importing Fairseq registers the plugin, which imports this package. Doing it first ensures that no
# module here is partially initialized at that time.
import fairseq  # noqa: F401
