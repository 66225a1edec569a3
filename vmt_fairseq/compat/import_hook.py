"""An import finder that patches Fairseq and registers the plugin when Fairseq is imported.

`import fairseq` fails before `--user-dir` is read, so `vmt_fairseq.start` installs the finder when
Python starts. This module must therefore import nothing slow.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_REGISTERING_MODULES = (
    "vmt_fairseq.criterions.variational_elbo",
    "vmt_fairseq.generation.scorer",
    "vmt_fairseq.models.lstm",
    "vmt_fairseq.models.transformer",
    "vmt_fairseq.optim.lr_scheduler",
    "vmt_fairseq.optim.muon",
    "vmt_fairseq.tasks.variational_translation",
)


class _FairseqFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in ("fairseq", "fairseq.dataclass.utils"):
            return None
        from .import_patches import patch_loader

        specs = (finder.find_spec(name, path) for finder in sys.meta_path if finder is not self)
        if spec := next(filter(None, specs), None):
            patch_loader(spec, _patch_and_register)
        return spec


_FINDER = _FairseqFinder()


def install_import_hook() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


def _patch_and_register() -> None:
    import importlib

    from . import checkpoint_patches, runtime_patches

    checkpoint_patches.apply_patches()
    runtime_patches.apply_patches()
    for name in _REGISTERING_MODULES:
        importlib.import_module(name)
