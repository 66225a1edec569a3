import numpy as np
import pytest

from vmt_fairseq.text.validation_split import TrainingFilter, select_validation_indices


@pytest.mark.parametrize("seed", range(3))
def test_chain_of_retrainings_never_validates_on_a_trained_pair(seed, tmp_path):
    hashes = np.random.default_rng(seed).integers(2**32, size=60_000, dtype=np.uint32)
    training_filter, trained, previous = TrainingFilter.create(hashes[:0]), set(), set()
    for count in (1000, 5000, 60_000, 8000):
        is_eligible = ~training_filter.contains(hashes[:count])
        validation = set(select_validation_indices(hashes[:count], is_eligible, seed))
        assert 30 < len(validation) <= 1000 and not validation & trained
        if count == 5000:
            assert len(previous - validation) <= 2
        training = sorted(set(range(count)) - validation)
        trained, previous = trained | set(training), validation
        training_filter.union(TrainingFilter.create(hashes[training])).save(tmp_path)
        training_filter = TrainingFilter.load(tmp_path)


def test_filter_cannot_confirm_a_guess():
    trained, guesses = np.random.default_rng(0).integers(2**32, size=(2, 5000), dtype=np.uint32)
    assert 0.025 < TrainingFilter.create(trained).contains(guesses).mean() < 0.07
