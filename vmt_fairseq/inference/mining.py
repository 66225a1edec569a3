"""Mine a bitext: match sentence embeddings, and rescore close candidates with the decoders."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from vmt_fairseq.data.language_set import Language

from .latent_space import LatentSpace, Sentence
from .nearest_neighbors import ProgressWrapper, find_candidate_pairs, match_greedily
from .pair_scorer import PairScorer

_RESCORING_MARGIN = 1.06  # the embedding margin from which a candidate is also decoded
_MARGIN_PER_NAT = 0.012
_RESCORING_BATCH_SIZE = 4096


def mine_pairs(
    space: LatentSpace,
    scorer: PairScorer,
    batches: Mapping[Language, Iterable[Sequence[Sentence]]],
    threshold: float,
    progress: ProgressWrapper,
) -> list[tuple[float, int, int]]:
    """Return (margin, source index, target index), best first. `batches` has the source first."""
    texts: dict[Language, list[str]] = {language: [] for language in batches}

    def embed_and_store(language: Language) -> Iterator[np.ndarray]:
        for sentences in batches[language]:
            texts[language] += map(" ".join, sentences)  # One string takes less memory than a list.
            yield from space.embed_sentences(sentences, language)

    vector_sets = list(map(embed_and_store, batches))
    pairs, margins = find_candidate_pairs(vector_sets, space.embedding_size, space.device, progress)
    is_close = margins >= min(threshold, _RESCORING_MARGIN)
    pairs, margins, (sources, targets) = pairs[is_close], margins[is_close], texts.values()
    for start in progress(range(0, len(pairs), _RESCORING_BATCH_SIZE)):
        rows = slice(start, start + _RESCORING_BATCH_SIZE)
        candidates = [(sources[i].split(" "), targets[j].split(" ")) for i, j in pairs[rows]]
        margins[rows] += _MARGIN_PER_NAT * scorer.compute_information_gain(candidates)
    return [match for match in match_greedily(pairs, margins) if match[0] >= threshold]
