"""Detect divergence and posterior collapse early, and name the option to change."""

import logging
import math
import sys

import torch

from vmt_fairseq.criterions.variational_elbo import LoggingOutput
from vmt_fairseq.errors import Refusal

logger = logging.getLogger(__name__)

_CHECK_INTERVAL = 100  # updates; reading a value forces a CUDA synchronization
_COLLAPSED_KL = 0.5  # nats per sentence
_DIVERGENCE_ADVICE = "Start again with a lower --lr."


def reject_nan_detection_rerun(update: int) -> None:
    """After a non-finite gradient, Fairseq repeats the step with hooks that need tensor outputs."""
    if isinstance(error := sys.exception(), FloatingPointError):
        raise Refusal(f"training diverged at update {update} ({error}). {_DIVERGENCE_ADVICE}")


class TrainingDiagnostics:
    def __init__(self, vocabulary_size: int) -> None:
        self._uniform_nll = math.log(vocabulary_size)
        self._logged_warnings: set[str] = set()

    def check_step(self, logging_output: LoggingOutput, update: int) -> None:
        is_due, loss = (
            update > 0 and update % _CHECK_INTERVAL == 0,
            torch.as_tensor(logging_output["loss"]),
        )
        if (is_due or loss.is_cpu) and not loss.isfinite():
            raise Refusal(f"the loss diverged at update {update}. {_DIVERGENCE_ADVICE}")
        if not is_due:
            return
        if logging_output["_total_tr"] > 2 * self._uniform_nll * logging_output["_count_tr"]:
            self._warn_once(
                "the loss is diverging: it is twice that of a uniform model. Lower --lr."
            )
        prior_kl = logging_output.get("_total_kl_prior")
        if prior_kl is not None and prior_kl < _COLLAPSED_KL * logging_output["_count_kl_prior"]:
            self._warn_once(
                f"the latent has collapsed: its KL is below {_COLLAPSED_KL} nats, so translations "
                "ignore their source. Use --objective weighted, and raise --free-bits or lower "
                "--kl-weight."
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._logged_warnings:
            self._logged_warnings.add(message)
            logger.warning(message)
