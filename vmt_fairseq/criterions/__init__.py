"""The criterion `variational_elbo`. A new loss term imports its base classes from here."""

# Importing Fairseq registers the plugin, which imports this package. Doing it first ensures that no
# module here is partially initialized at that time.
import fairseq  # noqa: F401

from vmt_fairseq.data.batch import TrainingBatch
from vmt_fairseq.models.output import ModelOutput

from .config import ElboConfig
from .variational_elbo import Term, VariationalElbo

__all__ = ["ElboConfig", "ModelOutput", "Term", "TrainingBatch", "VariationalElbo"]
