"""The default scorer of `fairseq-generate` for this task."""

from fairseq.dataclass import FairseqDataclass
from fairseq.scoring import BaseScorer, register_scorer
from sacrebleu.metrics import BLEUScore

from vmt_fairseq.scoring import create_bleu

SCORER_NAME = "sacrebleu_by_script"


@register_scorer(SCORER_NAME, dataclass=FairseqDataclass)
class ScriptAwareBleuScorer(BaseScorer):
    """sacreBLEU on detokenized text, with the tokenizer that the script of the references needs."""

    def score(self) -> float:
        return self._compute()[0].score

    def result_string(self) -> str:
        score, signature = self._compute()
        return f"{score.format()} {signature}"

    def _compute(self) -> tuple[BLEUScore, str]:
        bleu = create_bleu(self.ref)
        return bleu.corpus_score(self.pred, [self.ref]), str(bleu.get_signature())
