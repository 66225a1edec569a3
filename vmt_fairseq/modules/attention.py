"""Multi-head attention over packed batches, with a distance bias and torch's fused kernel.

Shapes: B sentences, T queries, S keys, M packed tokens, C channels, H heads.
"""

from collections.abc import Sequence

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from .batch_layout import BatchLayout
from .device_utils import disable_autocast, get_matmul_dtype
from .distance_bias import get_distance_bias

type IncrementalState = dict[str, dict[str, Tensor | None]]

_MAX_UNFUSED_KEYS = 64  # On a CPU, torch's fused kernel and softmax are slow on shorter rows.


class PackedAttentionMask:
    """Passed to Fairseq's layers in place of a padding mask, to select packed attention.

    Args:
        key_masks: For each batch, a (B, S) mask, false at padding. None for causal attention.
    """

    def __init__(
        self, query_layout: BatchLayout, key_layout: BatchLayout, key_masks: Sequence[Tensor] | None
    ) -> None:
        self.query_layout, self.key_layout = query_layout, key_layout
        self.is_causal = key_masks is None
        self.masks: Sequence[Tensor | None] = (
            [mask[:, None, None] for mask in key_masks]
            if key_masks
            else [None] * len(key_layout.shapes)
        )
        self.cached_biases: list[Tensor] = []  # computed by the first layer, for all layers


class Attention(MultiheadAttention):
    """Unlike Fairseq's, it also uses the fused kernel for cross-attention and incremental decoding.

    Args:
        distances: The table from `create_distance_table` for self-attention, or None for
            encoder-decoder attention.
    """

    distances: Tensor | None

    def __init__(
        self, embed_dim: int, head_count: int, dropout: float, distances: Tensor | None
    ) -> None:
        is_self_attention = distances is not None
        super().__init__(
            embed_dim,
            head_count,
            dropout=dropout,
            self_attention=is_self_attention,
            encoder_decoder_attention=not is_self_attention,
        )
        self.register_buffer("distances", distances)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | PackedAttentionMask | None = None,
        incremental_state: IncrementalState | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
        **kwargs: object,
    ) -> tuple[Tensor, Tensor | None]:
        """Attend from `query` (T, B, C) to `key` (S, B, C), or between packed (M, 1, C) inputs.

        As in Fairseq, a `key_padding_mask` (B, S) is true at padding.
        """
        if isinstance(key_padding_mask, PackedAttentionMask):
            return self._attend_packed(query, key, key_padding_mask), None
        if need_weights:
            return super().forward(
                query, key, value, key_padding_mask, incremental_state, True,
                attn_mask=attn_mask, **kwargs,
            )  # fmt: skip
        keys, values = self._get_keys_and_values(key, incremental_state)
        # A decoder's padding is on the right, where the causal mask already hides it.
        is_causal, mask = attn_mask is not None, None
        if key_padding_mask is not None and not is_causal and key_padding_mask.size(1) > 1:
            mask = ~key_padding_mask[:, None, None]
        queries = self._split_heads(self.q_proj(query).transpose(0, 1))
        bias = self._compute_bias(queries, keys.size(2), mask, is_causal)
        return self.out_proj(self._attend(queries, keys, values, bias)).transpose(0, 1), None

    def _get_keys_and_values(
        self, key: Tensor, incremental_state: IncrementalState | None
    ) -> tuple[Tensor, Tensor]:
        """Return two (B, H, S, C/H) tensors. The cache is in the format that Fairseq reorders."""
        cache = self._get_input_buffer(incremental_state)
        if cache and self.encoder_decoder_attention:
            return cache["prev_key"], cache["prev_value"]
        keys, values = (
            self._split_heads(project(key).transpose(0, 1))
            for project in (self.k_proj, self.v_proj)
        )
        if cache:
            keys = torch.cat([cache["prev_key"], keys], dim=2)
            values = torch.cat([cache["prev_value"], values], dim=2)
        if incremental_state is not None:
            keys, values = keys.contiguous(), values.contiguous()  # Fairseq calls `view` on them.
            self._set_input_buffer(incremental_state, {"prev_key": keys, "prev_value": values})
        return keys, values

    def _attend_packed(self, query: Tensor, key: Tensor, mask: PackedAttentionMask) -> Tensor:
        query = query.to(get_matmul_dtype(query))
        key = query if self.self_attention else key
        queries = list(map(self._split_heads, mask.query_layout.unpack(self.q_proj(query))))
        keys, values = (
            list(map(self._split_heads, mask.key_layout.unpack(project(key))))
            for project in (self.k_proj, self.v_proj)
        )
        mask.cached_biases = mask.cached_biases or [
            self._compute_bias(q, k.size(2), key_mask, mask.is_causal)
            for q, k, key_mask in zip(queries, keys, mask.masks, strict=True)
        ]
        results = list(map(self._attend, queries, keys, values, mask.cached_biases, strict=True))
        return self.out_proj(mask.query_layout.pack(results))

    def _split_heads(self, values: Tensor) -> Tensor:
        """Reshape (B, T, C) to (B, H, T, C/H). A CPU attends in float32, as these shapes vary."""
        heads = values.unflatten(2, (self.num_heads, -1)).transpose(1, 2)
        if not heads.is_cpu:
            return heads
        dtype = torch.promote_types(heads.dtype, torch.float32)
        return heads.to(dtype, memory_format=torch.contiguous_format).contiguous()

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, bias: Tensor) -> Tensor:
        """Return (B, T, C), in the dtype of the output projection."""
        with disable_autocast(q):
            if q.is_cpu and k.size(2) <= _MAX_UNFUSED_KEYS:
                scores = torch.add(bias, q @ k.mT, alpha=self.scaling)
                exponentials = (scores - scores.detach().amax(3, keepdim=True)).exp_()
                result = self.dropout_module(exponentials / exponentials.sum(3, keepdim=True)) @ v
            else:
                dropout = self.dropout_module.p if self.training else 0.0
                result = scaled_dot_product_attention(q, k, v, bias, dropout)
        dtype = get_matmul_dtype(self.out_proj.weight)
        return result.transpose(1, 2).to(dtype, memory_format=torch.contiguous_format).flatten(2)

    def _compute_bias(
        self, q: Tensor, key_count: int, mask: Tensor | None, is_causal: bool
    ) -> Tensor:
        """Return the additive bias, broadcastable to (B, H, T, S). `mask` is false at padding."""
        if self.distances is None:
            bias = q.new_zeros(1, 1, 1, key_count)
        else:
            bias = get_distance_bias(self.distances.to(q.dtype), q.size(2), key_count)[None]
        if is_causal:
            mask = q.new_ones(key_count, key_count, dtype=torch.bool).tril()
        return bias if mask is None else bias + torch.where(mask, 0.0, -torch.inf).to(q.dtype)
