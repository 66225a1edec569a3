"""`--user-dir examples/custom_architecture/bag_of_words --criterion elbo_with_bag_of_words`

Adds a term to the objective: a sentence's average z must predict the tokens of its translation.
"""

from dataclasses import dataclass, field

from fairseq.criterions import register_criterion
from fairseq.tasks import FairseqTask

from vmt_fairseq.criterions import ElboConfig, ModelOutput, Term, TrainingBatch, VariationalElbo
from vmt_fairseq.models import VariationalModel


@dataclass
class BagOfWordsConfig(ElboConfig):
    bag_weight: float = field(default=0.1, metadata={"help": "weight of the bag-of-words term"})


@register_criterion("elbo_with_bag_of_words", dataclass=BagOfWordsConfig)
class ElboWithBagOfWords(VariationalElbo):
    def __init__(self, cfg: BagOfWordsConfig, task: FairseqTask) -> None:
        super().__init__(cfg, task)
        self.bag_weight = cfg.bag_weight

    def terms(
        self, model: VariationalModel, batch: TrainingBatch, output: ModelOutput
    ) -> dict[str, Term]:
        nll = token_count = 0
        for direction in output.directions:
            q, translation = direction.posterior.pool_vectors(), direction.translation
            vector = model.encoder.create_memory(q.mean, q.token_mask).states.mean(1)  # (B, C)
            logits = vector @ model.decoder.get_embedding_weight(translation.language).T
            log_probs = logits.float().log_softmax(1).gather(1, translation.targets)  # (B, T)
            token_mask = translation.targets.ne(self.padding_idx)
            nll, token_count = nll - (log_probs * token_mask).sum(), token_count + token_mask.sum()
        bag = Term(loss=self.bag_weight * nll, total=nll, count=token_count)
        return {**super().terms(model, batch, output), "bag": bag}
