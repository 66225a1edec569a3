"""Run Fairseq's training loop in this process, or in one worker process for each rank."""

import contextlib
import logging
import signal
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.queues import SimpleQueue
from pathlib import Path

import torch
from fairseq.distributed import utils as distributed_utils
from omegaconf import DictConfig
from torch.multiprocessing import ProcessExitedException, ProcessRaisedException

from vmt_fairseq.errors import Refusal
from vmt_fairseq.tasks.interruption import InterruptHandler, TrainingInterrupted

from .log_handlers import redirect_logging


@dataclass(frozen=True)
class LogConfig:
    path: Path
    placeholders: Mapping[str, str]  # what to write in place of each path


@contextlib.contextmanager
def defer_signals() -> Iterator[InterruptHandler]:
    """Record SIGINT and SIGTERM instead of exiting, until the block ends."""
    handler = InterruptHandler()
    try:
        handler.install()
        yield handler
    finally:
        handler.uninstall()


def run_training(cfg: DictConfig, log: LogConfig, interrupts: InterruptHandler) -> int:
    """Train on all ranks. Return the number of the signal that stopped them, or else 0."""
    distributed = cfg.distributed_training
    if distributed.distributed_world_size > 1 and not distributed.distributed_init_method:
        return _spawn_workers(cfg, log, interrupts)
    try:
        distributed_utils.call_main(cfg, _train, log=log)
    except TrainingInterrupted as interruption:
        return interruption.signal_number
    except KeyboardInterrupt:
        return signal.SIGINT
    return 0


def _train(cfg: DictConfig, log: LogConfig) -> None:
    with contextlib.ExitStack() as stack:
        if distributed_utils.is_master(cfg.distributed_training):
            updates = cfg.optimization.max_update
            stack.enter_context(redirect_logging(log.path, log.placeholders, updates))
        # This import configures the root logger unless it has handlers.
        from fairseq_cli import train

        train.main(cfg)


def _spawn_workers(cfg: DictConfig, log: LogConfig, interrupts: InterruptHandler) -> int:
    """Unlike Fairseq's launcher, this one forwards signals and can start ranks on a CPU."""
    distributed = cfg.distributed_training
    outcomes = torch.multiprocessing.get_context("spawn").SimpleQueue()
    with tempfile.TemporaryDirectory() as directory:
        distributed.distributed_init_method = Path(directory, "rendezvous").as_uri()
        distributed.distributed_rank = None  # Each worker derives its rank from its index.
        workers = torch.multiprocessing.spawn(
            _run_worker, (cfg, log, outcomes), distributed.distributed_world_size, join=False
        )
        try:
            while not workers.join(timeout=0.2, grace_period=1):
                for process in workers.processes if interrupts.signal_number else ():
                    process.terminate()  # SIGTERM: repeating it is harmless, unlike SIGINT.
        except (ProcessExitedException, ProcessRaisedException) as error:
            # Once one rank has exited, the others fail to communicate.
            if not outcomes.empty() and isinstance(outcome := outcomes.get(), Refusal):
                raise outcome from None
            if not interrupts.signal_number:
                raise Refusal(f"a training worker failed: {error}") from None
        except KeyboardInterrupt:
            for process in workers.processes:
                process.kill()
    return interrupts.signal_number or (0 if outcomes.empty() else outcomes.get())


def _run_worker(
    rank: int, cfg: DictConfig, log: LogConfig, outcomes: SimpleQueue[Refusal | int]
) -> None:
    logging.basicConfig(level=logging.WARNING, format="warning: %(message)s")
    world_size = cfg.distributed_training.distributed_world_size
    if cfg.common.cpu:
        torch.set_num_threads(max(1, torch.get_num_threads() // world_size))
    try:
        distributed_utils.distributed_main(rank, _train, cfg, {"log": log})
    except TrainingInterrupted as interruption:
        outcomes.put(interruption.signal_number)
    except Refusal as refusal:
        outcomes.put(refusal)
        raise SystemExit(1) from None
    torch.distributed.destroy_process_group()
