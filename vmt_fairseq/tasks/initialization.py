"""Validate the config and the checkpoint before training starts or resumes."""

import logging
from pathlib import Path

from fairseq.optim.fused_adam import get_fused_adam_class
from fairseq.trainer import Trainer
from omegaconf import DictConfig

from vmt_fairseq.data.language_set import LanguageSet
from vmt_fairseq.errors import Refusal
from vmt_fairseq.models.checkpoint import Checkpoint, build_model_config, read_checkpoint
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.device_utils import get_matmul_dtype

logger = logging.getLogger(__name__)

_LOSS_METRICS = ("loss", "decoding", "tr", "ae", "contrastive", "kl_agree")


def is_higher_better(metric: str) -> bool:
    return metric.startswith(("bleu", "elbo"))


def resolve_training_config(cfg: DictConfig) -> None:
    """Reject options that would give a wrong result or fail late, and set those that Muon needs."""
    metric = cfg.checkpoint.best_checkpoint_metric
    is_maximized = cfg.checkpoint.maximize_best_checkpoint_metric
    if is_higher_better(metric) and not is_maximized:
        raise Refusal(f"a higher {metric} is better: add --maximize-best-checkpoint-metric.")
    if metric in _LOSS_METRICS and is_maximized:
        raise Refusal(f"a lower {metric} is better: omit --maximize-best-checkpoint-metric.")
    if cfg.optimizer._name == "muon":
        if cfg.common.memory_efficient_fp16 or cfg.common.memory_efficient_bf16:
            raise Refusal(
                "--optimizer muon needs fp32 master weights, which --memory-efficient-fp16 and "
                "--memory-efficient-bf16 omit. Use --fp16 or --bf16."
            )
        # --fp16 would flatten all matrices into one vector, which Muon leaves to Adam.
        cfg.common.fp16_no_flatten_grads = True


def keep_flattened_optimizer(cfg: DictConfig, checkpoint: Checkpoint) -> None:
    """Resume a run whose optimizer state is that of flattened parameters, as up to 0.4.0."""
    stored = checkpoint["cfg"]["common"]
    if cfg.optimizer._name == "muon" and stored["fp16"] and not stored["fp16_no_flatten_grads"]:
        cfg.common.fp16_no_flatten_grads = False
        logger.warning("this run has used Adam for all parameters; --reset-optimizer enables Muon")


def log_kernels(trainer: Trainer) -> None:
    model, optimizer = trainer.model, trainer.cfg.optimizer
    has_apex_norm = any(type(module).__name__ == "FusedLayerNorm" for module in model.modules())
    name = optimizer._name
    if name == "muon":
        name = "batched Muon with torch's fused AdamW"
    elif name == "adam" and trainer.cuda and get_fused_adam_class() and not optimizer.use_old_adam:
        name = "apex Adam"
    logger.info(
        f"kernels: matrices in {get_matmul_dtype(next(model.parameters()))}, "
        f"{'apex' if has_apex_norm else 'torch'} LayerNorm, chunked cross-entropy, {name}"
    )


def _is_last_checkpoint(cfg: DictConfig, path: str) -> bool:
    """Whether `path` is the checkpoint from which Fairseq resumes by default."""
    last_path = Path(cfg.save_dir, f"checkpoint_last{cfg.checkpoint_suffix}.pt")
    return Path(path).resolve() == last_path.resolve()


def load_checkpoint_to_resume(
    cfg: DictConfig, path: str, languages: LanguageSet
) -> Checkpoint | None:
    """Return the checkpoint if it matches the dictionaries, or None at the first start of a run."""
    if not Path(path).is_file():
        if not _is_last_checkpoint(cfg, path):
            raise Refusal(f"the checkpoint to start from must exist, but {path}: no such file.")
        return None
    checkpoint = read_checkpoint(Path(path))
    VariationalModel.validate_checkpoint(build_model_config(checkpoint, Path(path)), languages)
    return checkpoint


def has_same_data(
    cfg: DictConfig, checkpoint: Checkpoint, path: str, data_hashes: list[dict[str, str]]
) -> bool:
    """Compare the training files with those of `checkpoint`, and reject an implicit change."""
    if checkpoint["task_state"].get("data_hashes", data_hashes) == data_hashes:
        return True
    if _is_last_checkpoint(cfg.checkpoint, path) and not cfg.checkpoint.reset_dataloader:
        raise Refusal(
            f"{path} was trained on other data: the content of {cfg.task.data} has changed. "
            "Add --reset-dataloader to continue on it, or give a new --save-dir."
        )
    return False
