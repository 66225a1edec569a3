"""Rebuild a model and its task from a validated checkpoint."""

from pathlib import Path

from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf

from vmt_fairseq.errors import Refusal
from vmt_fairseq.models.checkpoint import Checkpoint, build_model_config
from vmt_fairseq.models.variational import VariationalModel

from .config import VariationalTaskConfig
from .variational_translation import VariationalTranslation


def restore_model(
    checkpoint: Checkpoint, path: Path, data: str
) -> tuple[VariationalModel, VariationalTranslation]:
    """Return the model of `checkpoint`, which is from `path`, with the dictionaries in `data`.

    Of the stored settings, only the model's own options and its length limits are used.
    """
    model_cfg, stored = build_model_config(checkpoint, path), checkpoint["cfg"]["task"]
    limits = {name: stored.get(name) for name in ("max_source_positions", "max_target_positions")}
    if not all(isinstance(limit, int) for limit in limits.values()):
        raise Refusal(f"{path} has invalid length limits. Nothing in it was run.")
    # The task's defaults refer to other sections of the config.
    cfg = OmegaConf.structured(FairseqConfig(task=VariationalTaskConfig(data=data, **limits)))
    task = VariationalTranslation.setup_task(cfg.task)
    model = task.build_model(model_cfg, from_checkpoint=True)
    try:
        model.load_state_dict(checkpoint["model"])
    except RuntimeError:
        raise Refusal(f"the weights in {path} do not match its settings.") from None
    return model, task
