import random

import numpy as np
import pytest
import torch

from vmt_fairseq.data.batch_sampler import BucketBatchSampler
from vmt_fairseq.data.language_set import Language
from vmt_fairseq.data.round_robin_dataset import RoundRobinDataset

PAD_ID, MAX_LENGTH, ID_OFFSET = 1, 36, 10


class IndexDataset:
    """Sentence i repeats the token i + ID_OFFSET."""

    def __init__(self, sizes):
        self.sizes = np.array(sizes)

    def __getitem__(self, index):
        return torch.full((self.sizes[index],), index + ID_OFFSET)


def create_sampler(sentence_count, max_tokens, seed=1, dataset_count=1):
    rng = np.random.default_rng(sentence_count)
    lengths = rng.integers(3, 40, sentence_count)
    datasets = [
        IndexDataset(lengths + rng.integers(0, 3, sentence_count)) for _ in range(dataset_count)
    ]
    return BucketBatchSampler(datasets, PAD_ID, MAX_LENGTH, max_tokens, None, seed=(seed, 0))


@pytest.mark.parametrize("seed", range(3))
def test_every_pass_holds_each_pair_once_within_the_token_budget(seed):
    sampler = create_sampler(900, 200, seed, dataset_count=2)
    passes = [
        [sampler.get_batch(n * len(sampler) + i) for i in range(len(sampler))] for n in range(2)
    ]
    usable = np.flatnonzero(
        np.maximum(*(dataset.sizes for dataset in sampler.datasets)) <= MAX_LENGTH
    )
    for batches in passes:
        assert all(torch.equal(source[:, 0], target[:, 0]) for source, target in batches)
        indices = torch.cat([source[:, 0] for source, _ in batches]) - ID_OFFSET
        assert sorted(indices.tolist()) == usable.tolist()
        tensors = [tokens for batch in batches for tokens in batch]
        assert max(tokens.numel() for tokens in tensors) <= 200
        assert sum((t == PAD_ID).sum() for t in tensors) < 0.05 * sum(t.numel() for t in tensors)
    groups = [{frozenset(source[:, 0].tolist()) for source, _ in batches} for batches in passes]
    assert len(groups[0] & groups[1]) < len(sampler) / 10


def test_batch_depends_only_on_the_seed_and_its_number():
    first, same_seed, other_seed = (create_sampler(300, 100, seed) for seed in (1, 1, 2))
    numbers = random.Random(0).sample(range(500), 40)
    expected = {number: first.get_indices(number).tolist() for number in sorted(numbers)}
    assert all(same_seed.get_indices(number).tolist() == expected[number] for number in numbers)
    assert all(other_seed.get_indices(number).tolist() != expected[number] for number in numbers)


def test_sentence_over_the_token_budget_is_still_sampled():
    sampler = create_sampler(50, 10)
    assert sum(len(sampler.get_indices(n)) for n in range(len(sampler))) == len(
        sampler.usable_indices
    )


def test_monolingual_stream_continues_across_epochs():
    sampler, tokens = create_sampler(1000, 300), []
    monolingual = {Language(0, "de", None, 0): sampler}
    dataset = RoundRobinDataset(create_sampler(40, 100, dataset_count=2), monolingual, step_count=7)
    for step in range(len(sampler)):
        dataset.set_epoch(step // 7 + 1)
        tokens += dataset[step % 7]["monolingual"]["de"][:, 0].tolist()
    assert len(tokens) == len(set(tokens)) == len(sampler.usable_indices)
