"""Initialize embeddings from co-occurrence counts, so that a token starts near its translations."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from vmt_fairseq.data.batch_sampler import BucketBatchSampler
from vmt_fairseq.data.language_set import LanguageSet

from .encoder_decoder import LatentDecoder

_MAX_COOCCURRENCES = 20_000_000  # bounds time and memory for any bitext
_PPMI_VARIANCE_FRACTION = 0.8  # The rest stays random.


@torch.no_grad()
def initialize_embeddings(
    decoder: LatentDecoder, bitext: BucketBatchSampler, languages: LanguageSet
) -> None:
    """Mix PPMI vectors of `bitext` into the random embeddings, preserving their variance."""
    weights = [decoder.get_embedding_weight(language) for language in languages.bitext_direction]
    # Separate dictionaries are counted as one, in which the target's IDs follow the source's.
    weights, offset = (
        (weights[:1], 0) if languages.has_joined_dictionary else (weights, len(weights[0]))
    )
    pairs = (
        torch.cat([source, torch.where(target == languages.pad_id, target, target + offset)], 1)
        for source, target in map(bitext.get_batch, range(len(bitext)))
    )
    sizes = [len(weight) for weight in weights]
    vectors = compute_ppmi_vectors(pairs, sum(sizes), languages.pad_id, weights[0].size(1))
    for weight, part in zip(weights, vectors.split(sizes), strict=True):
        weight.mul_(math.sqrt(1 - _PPMI_VARIANCE_FRACTION))
        weight.add_(part.to(weight), alpha=_PPMI_VARIANCE_FRACTION**0.5)
        if torch.distributed.is_initialized():  # Other machines may round differently.
            torch.distributed.broadcast(weight.data, 0)


def compute_ppmi_vectors(
    batches: Iterable[Tensor], vocabulary_size: int, pad_id: int, embed_dim: int
) -> Tensor:
    """Return unit vectors (V, `embed_dim`) from (B, T) `batches` with one sentence pair per row.

    They factorize the positive pointwise mutual information of two tokens in one row, with the
    smoothing of Levy, Goldberg and Dagan 2015. A token that does not occur gets zeros.
    """
    flat_indices, total = [], 0
    for tokens in batches:
        token_mask = tokens.ne(pad_id)
        pair_mask = token_mask[:, :, None] & token_mask[:, None, :]
        flat_indices.append((tokens[:, :, None] * vocabulary_size + tokens[:, None, :])[pair_mask])
        if (total := total + len(flat_indices[-1])) > _MAX_COOCCURRENCES:
            break
    indices, counts = torch.cat(flat_indices).unique(return_counts=True)
    rows, columns, counts = indices // vocabulary_size, indices % vocabulary_size, counts.float()
    row_totals = torch.zeros(vocabulary_size).index_add_(0, rows, counts)
    context_probabilities = row_totals**0.75 / (row_totals**0.75).sum()
    ppmi = (counts / (row_totals[rows] * context_probabilities[columns])).log().clamp(min=0)
    with torch.sparse.check_sparse_tensor_invariants(False):
        matrix = torch.sparse_coo_tensor(torch.stack([rows, columns]), ppmi, (vocabulary_size,) * 2)
        left, singular_values, _ = torch.svd_lowrank(
            matrix.coalesce(), q=min(embed_dim, vocabulary_size)
        )
    vectors = torch.nn.functional.normalize(left * singular_values.sqrt())
    vectors = torch.nn.functional.normalize(vectors - vectors.mean(0)) * (row_totals > 0)[:, None]
    # A random rotation distributes the leading components over all channels.
    return vectors @ torch.linalg.qr(torch.randn(embed_dim, vectors.size(1)))[0].T
