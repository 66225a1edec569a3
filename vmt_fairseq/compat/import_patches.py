"""Patches that must be active while Fairseq is being imported."""

import dataclasses
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.machinery import ModuleSpec
from types import ModuleType, NoneType, UnionType


def patch_loader(spec: ModuleSpec, on_imported: Callable[[], None]) -> None:
    """Make `spec` execute its module with the patches. `on_imported` follows `fairseq` itself."""
    if spec.loader is None:
        return
    execute = spec.loader.exec_module

    def execute_fairseq(module: ModuleType) -> None:
        # Fairseq's source has invalid escapes, which raise warnings unless it is compiled already.
        warnings.filterwarnings("ignore", category=SyntaxWarning, module=r"fairseq\.")
        with _make_configs_hashable(), _restore_removed_names(), _preserve_logging_config():
            execute(module)
        on_imported()

    def execute_dataclass_utils(module: ModuleType) -> None:
        execute(module)
        _recognize_optional_types(module)

    is_root = spec.name == "fairseq"
    spec.loader.exec_module = execute_fairseq if is_root else execute_dataclass_utils  # type: ignore[method-assign]


def _recognize_optional_types(dataclass_utils: ModuleType) -> None:
    """Bug: an optional field is recognized by the way that Python used to print its type."""
    upstream = dataclass_utils.interpret_dc_type

    def interpret_dc_type(field_type: object) -> object:
        if isinstance(field_type, UnionType) and NoneType in field_type.__args__:
            return field_type.__args__[0]
        return upstream(field_type)

    vars(dataclass_utils)["interpret_dc_type"] = interpret_dc_type


@contextmanager
def _override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name, None)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if original is None:
            delattr(owner, name)
        else:
            setattr(owner, name, original)


@contextmanager
def _preserve_logging_config() -> Iterator[None]:
    """Bug: importing Fairseq's speech tasks configures the root logger, unless it has a handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _make_configs_hashable() -> AbstractContextManager[None]:
    """Bug: Fairseq's field defaults are config instances, which Python requires to be hashable."""
    upstream = dataclasses.dataclass

    def dataclass(cls: type | None = None, /, **options: bool) -> object:
        if cls is None:
            return partial(dataclass, **options)
        cls = upstream(cls, **options)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] == "fairseq":
            cls.__hash__ = object.__hash__
        return cls

    return _override_attribute(dataclasses, "dataclass", dataclass)


@contextmanager
def _restore_removed_names() -> Iterator[None]:
    """Bugs: Fairseq uses `dataclasses._MISSING_TYPE` and `torch.jit.script`, which were removed.

    The functions that it decorates with the latter also work uncompiled.
    """
    import torch

    with (
        _override_attribute(dataclasses, "_MISSING_TYPE", type(dataclasses.MISSING)),
        _override_attribute(torch.jit, "script", lambda function: function),
    ):
        yield
