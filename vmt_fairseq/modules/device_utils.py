"""Select dtypes, shapes and kernels for the device."""

import ctypes
import platform
from functools import cache

import torch
from torch import Tensor, nn


def get_device(module: nn.Module) -> torch.device:
    return next(module.parameters()).device


def promote_to_float32(values: Tensor) -> Tensor:
    """Convert half precision to float32, and leave float64 as it is."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def get_matmul_dtype(values: Tensor) -> torch.dtype:
    """Return the dtype in which `values` would enter a matrix product under autocast."""
    device = values.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else values.dtype


@cache
def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether `device` multiplies bfloat16 matrices natively. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def round_up_row_count(row_count: int) -> int:
    """Round up to one of few sizes, by at most 31 rows or 3%.

    A CPU compiles a bfloat16 kernel for each new shape, which takes longer than running it.
    """
    return row_count + -row_count % max(32, 1 << max(0, row_count.bit_length() - 6))


def disable_autocast(values: Tensor) -> torch.autocast:
    """Return a context without autocast on the device of `values`."""
    return torch.autocast(values.device.type, enabled=False)


def disable_cudnn_attention() -> None:
    """torch prefers it on recent GPUs, but it builds a plan for each shape, and shapes vary."""
    torch.backends.cuda.enable_cudnn_sdp(False)


def retain_freed_memory() -> None:
    """Keep glibc from returning memory to the system: page faults cost a tenth of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD in malloc.h
        for parameter in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(parameter, 1 << 30)
