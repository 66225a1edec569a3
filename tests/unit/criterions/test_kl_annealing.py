from itertools import pairwise

import pytest

from vmt_fairseq.criterions.kl_annealing import get_annealing_factor


@pytest.mark.parametrize("schedule", ["linear", "sigmoid", "cyclical"])
def test_annealing_factor_rises_from_zero_to_one(schedule):
    values = [get_annealing_factor(schedule, update, 10) for update in range(20)]
    assert values[0] == pytest.approx(0) and values[5] == pytest.approx(0.5)
    assert all(a < b for a, b in pairwise(values[:11])) and values[10:] == [1] * 10
    assert get_annealing_factor(schedule, 22, 10) == (0.2 if schedule == "cyclical" else 1)
