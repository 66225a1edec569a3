"""Beam search from subwords to subwords, with CTranslate2 or with Fairseq's generator."""

import ctypes
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from vmt_fairseq.errors import Refusal
from vmt_fairseq.text.manifest import ExportManifest
from vmt_fairseq.text.tokenizer import get_output_length_limit

from .model_directory import ModelDirectory

if TYPE_CHECKING:
    import ctranslate2

type Subwords = list[str]

_FAIRSEQ_BATCH_TOKENS = 12_000  # over all beams


class Backend(Protocol):
    max_length: int  # of a sentence, including </s>

    def generate(
        self, sentences: Sequence[Subwords], source: str, target: str, beam_size: int
    ) -> list[Subwords]:
        """Return the best translation of each of `sentences`, none of which is empty."""


class CTranslate2Backend:
    def __init__(self, export_directory: Path, manifest: ExportManifest, device: str) -> None:
        self._directory, self._device = export_directory, device
        self.start_symbols, self.max_length = manifest.start_symbols, manifest.max_length
        self.translator: ctranslate2.Translator | None = self._load_translator()
        _CTRANSLATE2_BACKENDS.add(self)

    def _load_translator(self) -> ctranslate2.Translator:
        import ctranslate2

        is_cpu = self._device == "cpu"
        try:
            # One batch on each core: small matrices gain little from more threads.
            translator = ctranslate2.Translator(
                str(self._directory),
                self._device,
                inter_threads=os.process_cpu_count() if is_cpu else 1,
                intra_threads=1,
            )
            if not is_cpu:  # cuBLAS is loaded only at the first matrix product.
                translator.translate_batch([["<unk>"]], max_decoding_length=2)
        except (RuntimeError, ValueError) as error:
            advice = "Try --engine fairseq" if is_cpu else "Give the model directory instead"
            raise Refusal(f"cannot load {self._directory}: {error}. {advice}.") from None
        return translator

    def generate(
        self, sentences: Sequence[Subwords], source: str, target: str, beam_size: int
    ) -> list[Subwords]:
        self.translator = self.translator or self._load_translator()
        length_limit = get_output_length_limit(max(map(len, sentences)))
        results = self.translator.translate_batch(
            sentences,
            target_prefix=[[self.start_symbols[target]]] * len(sentences),
            beam_size=beam_size,
            max_batch_size=32 if beam_size > 1 else 128,
            max_input_length=0,
            max_decoding_length=min(length_limit, self.max_length - 1),
        )
        return [result.hypotheses[0] for result in results]


def _abandon_translators() -> None:
    """A forked child has no worker threads, so a translation or the destructor would hang."""
    for backend in _CTRANSLATE2_BACKENDS:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(backend.translator))
        backend.translator = None


_CTRANSLATE2_BACKENDS: weakref.WeakSet[CTranslate2Backend] = weakref.WeakSet()
os.register_at_fork(after_in_child=_abandon_translators)


class FairseqBackend:
    def __init__(self, directory: ModelDirectory, device: str) -> None:
        self._model, task = directory.load_model(device)
        self._languages, self.max_length = task.languages, task.max_length

    def generate(
        self, sentences: Sequence[Subwords], source: str, target: str, beam_size: int
    ) -> list[Subwords]:
        from fairseq.sequence_generator import SequenceGenerator

        from vmt_fairseq.data.collation import batch_subwords
        from vmt_fairseq.modules.device_utils import get_device

        direction = self._languages.get_direction(source, target)
        model, dictionary = self._model.bind_direction(direction), direction.target.dictionary
        max_tokens = _FAIRSEQ_BATCH_TOKENS // beam_size
        results: dict[int, Subwords] = {}
        for indices, tokens in batch_subwords(
            sentences, direction.source.dictionary, get_device(model), max_tokens
        ):
            length_limit = get_output_length_limit(tokens.size(1))
            generator = SequenceGenerator([model], dictionary, beam_size, max_len_b=length_limit)
            nbest_lists = generator.generate([model], {"net_input": {"src_tokens": tokens}})
            for index, nbest in zip(indices, nbest_lists, strict=True):
                results[index] = [dictionary[token] for token in nbest[0]["tokens"].tolist()]
        return [results[index] for index in range(len(sentences))]
