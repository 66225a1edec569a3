"""The annealing factor of the KL terms, as a pure function of the update count."""

import math

ANNEALING_SCHEDULES = ("none", "linear", "sigmoid", "cyclical")


def get_annealing_factor(schedule: str, update: int, duration: int) -> float:
    """Rise from 0 to 1 in `duration` updates. A cycle then stays at 1 for as long, and restarts."""
    if schedule == "none" or duration == 0:
        return 1.0
    if schedule == "cyclical":
        update %= 2 * duration
    progress = min(1.0, update / duration)
    if schedule == "sigmoid":  # the logistic function on [-6, 6], rescaled to reach 0 and 1
        return 0.5 + 0.5 * math.tanh(6 * progress - 3) / math.tanh(3)
    return progress
