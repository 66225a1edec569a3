"""Convert a model to CTranslate2, which runs it without Fairseq or torch."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vmt_fairseq.errors import Refusal
from vmt_fairseq.file_io import create_directory, hash_file
from vmt_fairseq.models.transformer import Decoder, Encoder, VaeSeq2Seq
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.text.manifest import ExportManifest

from .model_directory import WEIGHTS_FILE, ModelDirectory, copy_vocabulary

if TYPE_CHECKING:
    from ctranslate2.specs import TransformerDecoderSpec, TransformerEncoderSpec


def get_export_incompatibility(model: VariationalModel) -> str | None:
    """Return why `model` is not one plain Transformer at the posterior mean, or None if it is."""
    if type(model) is not VaeSeq2Seq:
        return "it is not a vae_seq2seq"
    if str(model.cfg.latent) == "sentence":
        return "it has a sentence latent"
    if len(model.encoder.networks) > 1 or len(model.decoder.networks) > 1:
        return "its languages do not share the encoder, the decoder and the dictionary"
    return None


def export_model(directory: ModelDirectory, output_directory: Path, int8: bool = False) -> None:
    """Write `output_directory` atomically. `int8` quantizes the weights."""
    from ctranslate2.specs import TransformerSpec

    with create_directory(output_directory) as staging_directory:
        model, task = directory.load_model()
        if reason := get_export_incompatibility(model):
            raise Refusal(
                f"{directory.path} cannot be exported: {reason}. vmt translate can use it."
            )
        encoder, decoder = (
            part.networks.get_module(part.language) for part in (model.encoder, model.decoder)
        )
        spec = TransformerSpec(_convert_network(encoder), _convert_network(decoder))
        spec.register_source_vocabulary(task.src_dict.symbols)
        spec.register_target_vocabulary(task.tgt_dict.symbols)
        spec.config.add_source_eos = True
        spec.config.decoder_start_token = None  # The caller passes the language's start token.
        spec.validate()
        spec.optimize("int8" if int8 else None)
        spec.save(str(staging_directory))
        copy_vocabulary(directory.path, staging_directory, [])
        directory.manifest.convert(
            ExportManifest,
            weights=hash_file(directory.path / WEIGHTS_FILE),
            start_symbols={
                each.code: each.dictionary[each.start_token_id] for each in task.languages
            },
            max_length=task.max_length,
        ).save(staging_directory)


def _convert_network(network: Encoder | Decoder) -> TransformerEncoderSpec | TransformerDecoderSpec:
    from ctranslate2.converters import fairseq as converter
    from ctranslate2.specs import TransformerDecoderSpec, TransformerEncoderSpec

    is_decoder, has_distance_bias = isinstance(network, Decoder), network.embed_positions is None
    spec = (TransformerDecoderSpec if is_decoder else TransformerEncoderSpec)(
        len(network.layers),
        network.layers[0].self_attn.num_heads,
        relative_attention_bias=has_distance_bias,
    )
    converter.set_embeddings(
        spec.embeddings if is_decoder else spec.embeddings[0], network.embed_tokens
    )
    converter.set_layer_norm(spec.layer_norm, network.layer_norm)
    if is_decoder:
        converter.set_linear(spec.projection, network.output_projection)
    if not has_distance_bias:
        converter.set_position_encodings(spec.position_encodings, network.embed_positions)
    convert_layer = (
        converter.set_transformer_decoder_layer
        if is_decoder
        else converter.set_transformer_encoder_layer
    )
    for layer_spec, layer in zip(spec.layer, network.layers, strict=True):
        convert_layer(layer_spec, layer)
        if has_distance_bias:
            # T5's table has a part for the past and, in an encoder, one for the future. The first
            # half of a part holds exact distances; the second half all exceed `max_distance`.
            table, attention = layer.self_attn.distances.numpy(), layer_spec.self_attention
            max_distance = table.shape[1] // 2
            distances = np.arange(2 * max_distance).clip(max=max_distance)
            offsets = -distances if is_decoder else np.concatenate([-distances, distances])
            attention.relative_attention_bias = np.ascontiguousarray(
                table.T[max_distance + offsets]
            )
            attention.relative_attention_max_distance = np.int32(2 * max_distance)
    return spec
