"""Intervals and estimators of one target. Where there is no data the answer is None, never zero."""

import math
from collections.abc import Mapping, Sequence

Z = 1.959963984540054

Interval = tuple[float, float]
Clusters = Mapping[int, int]  # how many samples had each number of passes


def share(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def wilson(rate: float, n: float) -> Interval:
    centre = rate + Z * Z / (2 * n)
    spread = Z * math.sqrt(rate * (1 - rate) / n + Z * Z / (4 * n * n))
    scale = 1 + Z * Z / n
    return 0.0 if rate == 0 else (centre - spread) / scale, 1.0 if rate == 1 else (centre + spread) / scale


def clustered_wilson(clusters: Clusters, repeats: int) -> Interval:
    """Wilson's interval at the effective sample size, since repeats of one sample are not independent."""
    samples = sum(clusters.values())
    rate = sum(passes * count for passes, count in clusters.items()) / (samples * repeats)
    if repeats == 1 or samples == 1:
        return wilson(rate, samples)
    spread = sum(count * (passes / repeats - rate) ** 2 for passes, count in clusters.items())
    # A few samples can look alike by luck. Half a sample at each extreme stands for the kinds not met.
    spread += (rate**2 + (1 - rate) ** 2) / 2
    effective = rate * (1 - rate) * samples * (samples - 1) / spread
    return wilson(rate, min(max(effective, samples), samples * repeats))


def pass_all(clusters: Clusters, repeats: int, k: int) -> float:
    """pass^k: the chance that all of k answers pass."""
    ways = sum(count * math.comb(passes, k) for passes, count in clusters.items())
    return ways / (sum(clusters.values()) * math.comb(repeats, k))


def pass_at(clusters: Clusters, repeats: int, k: int) -> float:
    """pass@k: the chance that at least one of k answers passes."""
    all_fail = sum(count * math.comb(repeats - passes, k) for passes, count in clusters.items())
    draws = sum(clusters.values()) * math.comb(repeats, k)
    return (draws - all_fail) / draws


def percentile(ordered: Sequence[float], percent: float) -> float:
    """Linear between the two nearest ranks. The values may end in infinities."""
    rank, rest = divmod(round((len(ordered) - 1) * percent / 100, 9), 1)
    low, high = ordered[int(rank)], ordered[int(rank) + bool(rest)]
    return low if low == high else low + (high - low) * rest


def kappa(both: int, only_first: int, only_second: int, neither: int) -> float | None:
    """Cohen's, from how often each of two raters said yes. It is undefined if both always say the same."""
    first_yes, second_yes = both + only_first, both + only_second
    first_no, second_no = neither + only_second, neither + only_first
    return share(
        2 * (both * neither - only_first * only_second), first_yes * second_no + second_yes * first_no
    )
