"""The options of `variational_elbo`, and their presets."""

from dataclasses import dataclass, fields
from typing import Any

from fairseq.dataclass import ChoiceEnum, FairseqDataclass

from vmt_fairseq.errors import Refusal
from vmt_fairseq.options import define_option, get_flag, resolve_config, validate_range

from .kl_annealing import ANNEALING_SCHEDULES

Objective: Any = ChoiceEnum(["weighted", "exact"])
AnnealingSchedule: Any = ChoiceEnum(list(ANNEALING_SCHEDULES))


@dataclass
class ElboConfig(FairseqDataclass):
    """Options left at None come from the preset of the objective and the model's latent."""

    objective: Objective = define_option(
        "weighted", "weighted is tuned for translation; exact is the ELBO with nothing added"
    )
    tr_weight: float | None = define_option(None, "weight of translation on pairs")
    ae_weight: float | None = define_option(None, "weight of auto-encoding on pairs")
    mono_weight: float | None = define_option(None, "weight of auto-encoding on monolingual text")
    imputed_weight: float | None = define_option(
        None, "weight of translation on back-translated pairs"
    )
    kl_weight: float | None = define_option(None, "weight of the prior KL after annealing")
    agreement_weight: float | None = define_option(
        None, "weight of the KL between a pair's posteriors"
    )
    contrastive_weight: float | None = define_option(None, "weight of the contrastive loss")
    consistency_weight: float | None = define_option(
        None, "weight of the KL between two translations with different samples of z and dropout"
    )
    ae_share: float | None = define_option(None, "fraction of a step's pairs that are auto-encoded")
    free_bits: float | None = define_option(None, "floor of the prior KL, in nats per dimension")
    label_smoothing: float | None = define_option(None, "label smoothing epsilon")
    softmax_share: float | None = define_option(
        None, "fraction of the vocabulary, besides the targets, in the sampled softmax on a CPU"
    )
    kl_anneal: AnnealingSchedule | None = define_option(None, "annealing schedule of both KL terms")
    kl_anneal_updates: int | None = define_option(
        None, "duration of annealing (default: a fraction of --max-update)"
    )


@dataclass(frozen=True)
class LossWeights:
    """An `ElboConfig` with every option resolved. The defaults are those of the exact objective."""

    is_exact: bool
    kl_anneal_updates: int
    kl_anneal: str = "none"
    tr_weight: float = 1.0
    ae_weight: float = 1.0
    mono_weight: float = 1.0
    imputed_weight: float = 0.0
    kl_weight: float = 1.0
    agreement_weight: float = 1.0
    contrastive_weight: float = 0.0
    consistency_weight: float = 0.0
    ae_share: float = 1.0
    free_bits: float = 0.0
    label_smoothing: float = 0.0
    softmax_share: float = 1.0


_EXACT_VALUES = {item.name: item.default for item in fields(LossWeights) if item.type is float}
_TOKENS_PRESET = {
    "imputed_weight": 1.0,
    "kl_weight": 0.01,
    "agreement_weight": 0.01,
    "contrastive_weight": 0.5,
    "consistency_weight": 2.0,
    "ae_share": 0.1,
    "free_bits": 1.5,
    "label_smoothing": 0.1,
    "softmax_share": 0.12,
    "kl_anneal": "linear",
}
_WEIGHTED_PRESETS = {
    "tokens": _TOKENS_PRESET,
    "sentence": {
        **_TOKENS_PRESET,
        "kl_weight": 1.0,
        "ae_share": 0.25,
        "free_bits": 0.4,
        "kl_anneal": "sigmoid",
    },
    "none": {
        **_TOKENS_PRESET,
        "kl_weight": 0.0,
        "agreement_weight": 0.0,
        "contrastive_weight": 0.0,
    },
}


def resolve_loss_weights(cfg: ElboConfig, latent_kind: str, total_updates: int) -> LossWeights:
    """Apply the preset for `latent_kind` to the unset options of `cfg`, and validate the result."""
    is_exact = str(cfg.objective) == "exact"
    annealing_fraction = 0.8 if latent_kind == "sentence" and not is_exact else 0.25
    preset = {
        "is_exact": is_exact,
        "kl_anneal_updates": int(total_updates * annealing_fraction),
        **({} if is_exact else _WEIGHTED_PRESETS[latent_kind]),
    }
    weights = resolve_config(LossWeights, cfg, preset)
    validate_range(weights, [*_EXACT_VALUES, "kl_anneal_updates"], 0)
    validate_range(weights, ["ae_share", "label_smoothing", "softmax_share"], 0, 1)
    changed = [
        get_flag(name) for name, value in _EXACT_VALUES.items() if getattr(weights, name) != value
    ]
    if is_exact and changed:
        raise Refusal(f"--objective exact fixes {', '.join(changed)}. Use --objective weighted.")
    if latent_kind == "none" and (weights.kl_weight or weights.agreement_weight):
        raise Refusal(
            "--latent none has no KL, so it accepts neither KL weights nor --objective exact."
        )
    return weights
