"""The contract that every architecture must satisfy, as a function for its author's tests.

from vmt_fairseq.testing import check_architecture

def test_my_architecture():
    check_architecture("my_arch", "--user-dir", "path/to/plugin")
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from fairseq import tasks
from torch import Tensor
from torch.testing import assert_close

from vmt_fairseq.criterions.variational_elbo import VariationalElbo
from vmt_fairseq.models.encoder_decoder import DecoderRequest, LatentMemory
from vmt_fairseq.models.variational import VariationalModel
from vmt_fairseq.modules.attention import IncrementalState
from vmt_fairseq.options import parse_training_flags
from vmt_fairseq.tasks.variational_translation import VariationalTranslation
from vmt_fairseq.text.tokenizer import EOS_ID, PAD_ID, SPECIAL_SYMBOL_COUNT

_WORD_COUNT = 20


def build_components(
    architecture: str, *flags: str, word_counts: tuple[int, int] = (_WORD_COUNT, _WORD_COUNT)
) -> tuple[VariationalTranslation, VariationalModel, VariationalElbo]:
    """Return the task, an untrained model and the criterion for the languages a and b."""
    with tempfile.TemporaryDirectory() as directory:
        for language, word_count in zip("ab", word_counts, strict=True):
            lines = (f"w{index} 1\n" for index in range(word_count))
            Path(directory, f"dict.{language}.txt").write_text("".join(lines))
        fixed = "--task variational_translation --criterion variational_elbo -s a -t b --arch"
        cfg = parse_training_flags([directory, *fixed.split(), architecture, *flags])
        task = tasks.setup_task(cfg.task)
    return task, task.build_model(cfg.model), task.build_criterion(cfg.criterion)


def create_random_tokens(lengths: Sequence[int]) -> Tensor:
    """Return (B, T) tokens, padded on the right. `lengths` include </s>."""
    shape = len(lengths), max(lengths)
    tokens = torch.randint(SPECIAL_SYMBOL_COUNT, SPECIAL_SYMBOL_COUNT + _WORD_COUNT, shape)
    for row, length in zip(tokens, lengths, strict=True):
        row[length - 1], row[length:] = EOS_ID, PAD_ID
    return tokens


def check_architecture(architecture: str, *flags: str) -> None:
    """Raise an AssertionError that names the first violated rule. `flags` are for fairseq-train."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        task, model, criterion = build_components(architecture, *flags)
        sources, targets = create_random_tokens([5, 8, 2, 6]), create_random_tokens([7, 3, 4, 9])
        criterion(model, {"net_input": {"src_tokens": sources}, "target": targets})[0].backward()
        unused = [
            name for name, p in model.named_parameters() if p.requires_grad and p.grad is None
        ]
        assert not unused, f"every parameter needs a gradient in every step: {unused}"
        model.eval().requires_grad_(False)
        for direction in task.languages.directions:
            _check_decoding(model.bind_direction(direction), sources, targets)
            _check_latent_isolation(model.bind_direction(direction), sources, targets)


def _assert_close(actual: Tensor, expected: Tensor, rule: str) -> None:
    assert_close(actual, expected, atol=1e-4, rtol=1e-4, msg=lambda detail: f"{rule}\n{detail}")


def _check_decoding(model: VariationalModel, sources: Tensor, targets: Tensor) -> None:
    token_mask, prefix, language = targets.ne(PAD_ID), targets.roll(1, 1), model.decoder.language
    memory = model.encoder(sources)
    assert memory.states.shape[:2] == memory.present.shape, "shapes: states must be (B, T, C)"
    logits = model.decoder(prefix, memory)[0]
    assert logits.shape == (*targets.shape, len(language.dictionary)), (
        "shapes: features must be (B, T, C)"
    )

    for row, (source, length) in enumerate(zip(sources, token_mask.sum(1), strict=True)):
        unbatched = model(source[source.ne(PAD_ID)][None], None, prefix[row, :length][None])[0]
        _assert_close(
            unbatched[0], logits[row, :length], "padding: a sentence must not depend on its batch"
        )

    [features] = model.decoder.compute_features([DecoderRequest(language, targets, memory)])
    training_logits = features @ model.decoder.get_embedding_weight(language).T
    _assert_close(
        training_logits[token_mask],
        logits[token_mask],
        "training and decoding must compute the same logits",
    )

    incremental_state: IncrementalState = {}
    rows = torch.arange(len(sources))
    for length in range(1, int(token_mask.sum(1).min()) + 2):
        step_logits = model.decoder(prefix[rows, :length], memory, incremental_state)[0][:, -1]
        rule = (
            "incremental decoding must equal full decoding"
            if length < 3
            else "reordering must permute the state"
        )
        _assert_close(step_logits, logits[rows, length - 1], rule)
        if length == 2:  # as when a beam search drops one hypothesis and duplicates another
            order = torch.tensor([3, 0, 0])
            model.decoder.reorder_incremental_state_scripting(incremental_state, order)
            memory, rows = model.encoder.reorder_encoder_out(memory, order), rows[order]


def _check_latent_isolation(model: VariationalModel, sources: Tensor, targets: Tensor) -> None:
    prefix, memory = targets.roll(1, 1), model.encoder(sources)
    logits = model.decoder(prefix, memory)[0]
    memory_copy = LatentMemory(memory.states.clone(), memory.present.clone())
    other_memory = model.encoder(create_random_tokens(sources.ne(PAD_ID).sum(1).tolist()))
    _assert_close(model.decoder(prefix, memory_copy)[0], logits, "only z may reach the decoder")
    assert not torch.allclose(model.decoder(prefix, other_memory)[0], logits), (
        "the decoder must depend on z"
    )
    posterior = model.encoder.compute_posterior(model.encoder.language, sources)
    assert posterior.mean.shape == posterior.log_variance.shape, (
        "shapes: mean and variance must match"
    )
