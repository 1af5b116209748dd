"""Compares traced runs with untraced ones on a machine whose speed drifts."""

from collections.abc import Callable


def ratios_to_controls(control: Callable[[], float], traced: Callable[[], float], rounds: int) -> list[float]:
    """Each traced time over the mean of the controls just before and just after it."""
    ratios = []
    before = control()
    for _ in range(rounds):
        seconds = traced()
        after = control()
        ratios.append(2 * seconds / (before + after))
        before = after
    return ratios
