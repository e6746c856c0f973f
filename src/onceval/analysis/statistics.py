"""Intervals and estimators. Where there is no data the answer is None, never zero."""

import math
from collections.abc import Mapping

Z = 1.959963984540054

Interval = tuple[float, float]
Clusters = Mapping[int, int]  # how many samples had each number of passes


def wilson(rate: float, n: float) -> Interval:
    centre = rate + Z * Z / (2 * n)
    spread = Z * math.sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n))
    scale = 1 + Z * Z / n
    return 0.0 if rate == 0 else (centre - spread) / scale, 1.0 if rate == 1 else (centre + spread) / scale


def clustered_wilson(clusters: Clusters, repeats: int) -> Interval:
    """Wilson's interval at the effective sample size, since repeats of one sample are not independent."""
    samples = sum(clusters.values())
    rate = sum(passes * count for passes, count in clusters.items()) / (samples * repeats)
    if repeats == 1 or samples == 1 or rate in (0, 1):
        return wilson(rate, samples)
    spread = sum(count * (passes / repeats - rate) ** 2 for passes, count in clusters.items())
    variance = spread / (samples * (samples - 1))
    effective = rate * (1 - rate) / variance if variance else math.inf
    return wilson(rate, min(max(effective, samples), samples * repeats))


def pass_at(clusters: Clusters, repeats: int, k: int) -> float:
    """The chance that at least one of k answers passes."""
    all_fail = sum(count * math.comb(repeats - passes, k) for passes, count in clusters.items())
    draws = sum(clusters.values()) * math.comb(repeats, k)
    return (draws - all_fail) / draws
