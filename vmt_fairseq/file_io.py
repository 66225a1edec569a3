"""Atomic creation of files and directories, and content hashes."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from vmt_fairseq.errors import Refusal

_STAGING_PREFIX = ".vmt-"


def validate_output_directory(path: Path) -> None:
    """Require `path` to be absent or empty. Staging directories of killed processes are ignored."""
    if path.exists() and (
        not path.is_dir()
        or any(not item.name.startswith(_STAGING_PREFIX) for item in path.iterdir())
    ):
        raise Refusal(f"the output directory must be new or empty, but {path} holds other data.")


@contextmanager
def create_directory(destination: Path) -> Iterator[Path]:
    """Yield a staging directory, whose content moves to `destination` if the block succeeds."""
    validate_output_directory(destination)
    target = destination.resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # An existing directory may be a mount point or a working directory, so it is not replaced.
        exists = target.exists()
        parent = target if exists else target.parent
        with tempfile.TemporaryDirectory(prefix=_STAGING_PREFIX, dir=parent) as temporary:
            staging_directory = Path(temporary, "output")
            staging_directory.mkdir()
            yield staging_directory
            if exists:
                for path in staging_directory.iterdir():
                    path.rename(target / path.name)
            else:
                staging_directory.rename(target)
    except OSError as error:
        raise Refusal(f"cannot write {destination}: {error.strerror}.") from None


@contextmanager
def write_atomically(path: Path, *, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Yield a binary file, which is synced and renamed to `path` if the block succeeds."""
    if path.exists() and not overwrite:
        raise Refusal(f"the output file must be new, but {path} exists.")
    # The name is fixed, so that a retry reuses the file that a killed process left.
    staging_path = path.with_name(f"{_STAGING_PREFIX}{path.name}.tmp")
    try:
        with staging_path.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staging_path.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save raises a RuntimeError while it handles the OSError of a failed write.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise Refusal(
            f"cannot write {path}: {cause.strerror}. Existing files are intact."
        ) from None
    finally:
        if staging_path.exists():
            staging_path.unlink()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the content of `path`, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
