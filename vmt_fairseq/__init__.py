"""Variational machine translation for Fairseq.

The start-up hook imports this module in every Python process, so it imports nothing slow and only
installs an import finder. That finder patches Fairseq and registers the plugin when Fairseq loads.
"""

from .compat.import_hook import install_import_hook
from .errors import Refusal

TYPE_CHECKING = False  # Importing `typing` would slow down every Python start.
if TYPE_CHECKING:
    from .inference.translator import Translator

__all__ = ["Refusal", "Translator"]


def __getattr__(name: str) -> object:
    if name == "Translator":
        from .inference.translator import Translator

        return Translator
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


install_import_hook()
