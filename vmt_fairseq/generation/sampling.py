"""Greedy decoding and ancestral sampling, without the bookkeeping of a beam search."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

from vmt_fairseq.models.encoder_decoder import LatentDecoder, LatentMemory
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.attention import IncrementalState
from vmt_fairseq.modules.device_utils import round_up_row_count

_COMPACTION_FRACTION = 0.8  # Removing finished rows copies the cache, so it must save 20% of them.


@dataclass(frozen=True)
class LengthLimit:
    """An output may have `ratio` * source length + `offset` tokens."""

    ratio: float
    offset: int

    def compute_limits(self, tokens: Tensor, pad_id: int) -> Tensor:
        """Return the limits (B,) for the sources `tokens` (B, T)."""
        return (self.ratio * tokens.ne(pad_id).sum(1) + self.offset).long()


DEFAULT_LENGTH_LIMIT = LengthLimit(2, 10)


@torch.no_grad()
def generate_sequences(
    decoder: LatentDecoder,
    memory: LatentMemory,
    max_lengths: Tensor,
    temperature: float = 0,
    allowed_token_ids: Tensor | None = None,
) -> list[Tensor]:
    """Decode one sentence for each row of `memory`, in the language that `decoder` is bound to.

    Args:
        max_lengths: (B,). A sentence has from 1 to that many tokens, followed by </s>.
        temperature: 0 decodes greedily.
        allowed_token_ids: The only IDs to choose from, on the CPU. None allows all.

    Returns:
        Unpadded token IDs on the CPU.
    """
    dictionary, embedding_weight = (
        decoder.dictionary,
        decoder.get_embedding_weight(decoder.language),
    )
    eos_id = dictionary.eos()
    token_ids = (
        torch.arange(len(embedding_weight)) if allowed_token_ids is None else allowed_token_ids
    )
    special_ids = torch.tensor([dictionary.bos(), dictionary.pad(), eos_id])
    token_ids = pad(token_ids[~torch.isin(token_ids, special_ids)], (1, 0), value=eos_id)
    token_ids = token_ids.to(embedding_weight.device)
    embedding_weight = embedding_weight[token_ids]
    max_length = min(int(max_lengths.max()), decoder.max_positions() - 1)
    tokens = max_lengths.new_full((len(max_lengths), max_length + 2), eos_id)  # with start and end
    rows = torch.arange(len(max_lengths), device=max_lengths.device)
    is_finished = torch.zeros_like(rows, dtype=torch.bool)
    incremental_state: IncrementalState = {}
    for length in range(1, max_length + 1):
        features = decoder.extract_features(tokens[rows, :length], memory, incremental_state)[0]
        logits = linear(features[:, -1], embedding_weight).float()
        if length == 1:
            logits[:, 0] = -torch.inf  # </s>
        indices = _sample_indices(logits / temperature) if temperature else _find_argmax(logits)
        next_tokens = token_ids[indices]
        tokens[rows, length] = next_tokens.masked_fill(is_finished, eos_id)
        is_finished |= next_tokens.eq(eos_id) | max_lengths[rows].le(length)
        if not (active_count := int((~is_finished).sum())):
            break
        if (row_count := round_up_row_count(active_count)) <= _COMPACTION_FRACTION * len(rows):
            kept = is_finished.byte().argsort(stable=True)[:row_count]
            decoder.reorder_incremental_state_scripting(incremental_state, kept)
            memory, rows, is_finished = memory.select_rows(kept), rows[kept], is_finished[kept]
    tokens = tokens[:, 1:].cpu()
    lengths = (tokens.ne(eos_id).sum(1) + 1).tolist()
    return [row[:length] for row, length in zip(tokens, lengths, strict=True)]


@torch.no_grad()
def translate_tokens(
    model: VariationalModel,
    tokens: Tensor,
    length_limit: LengthLimit = DEFAULT_LENGTH_LIMIT,
    temperature: float = 0,
    allowed_token_ids: Tensor | None = None,
) -> list[Tensor]:
    """Translate `tokens` (B, T) in the direction of `model`; see `generate_sequences`."""
    max_lengths = length_limit.compute_limits(tokens, model.encoder.dictionary.pad())
    return generate_sequences(
        model.decoder, model.encoder(tokens), max_lengths, temperature, allowed_token_ids
    )


def _find_argmax(logits: Tensor) -> Tensor:
    # NumPy's argmax is vectorized on a CPU, and torch's is not.
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)


def _sample_indices(logits: Tensor) -> Tensor:
    """Invert the CDF with one random number per row. `torch.multinomial` uses one per element."""
    cumulative = logits.softmax(1).cumsum(1)
    uniform = torch.rand_like(cumulative[:, :1]) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, uniform, right=True)[:, 0].clamp(max=logits.size(1) - 1)
