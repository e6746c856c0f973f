"""Statistics of paired samples. The unit is the sample, however often it was repeated."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from onceval.analysis.statistics import Interval, Z

EXACT_WORK = 2_000_000  # the most additions spent on an exact p-value, where there are repeats


class Differences(NamedTuple):
    """How many samples changed by each number of steps. Whole steps keep ties exact."""

    counts: Mapping[int, int]
    scale: int  # the steps between never passing and always passing

    @property
    def pairs(self) -> int:
        return sum(self.counts.values())

    @property
    def _total(self) -> int:
        return sum(steps * count for steps, count in self.counts.items())

    @property
    def mean(self) -> float:
        return self._total / (self.scale * self.pairs)

    def interval(self) -> Interval:
        """Bonett and Price's: Wald's interval, with one more sample that got worse and one that got better."""
        n = self.pairs + 2
        centre = self._total / self.scale / n
        squares = sum(steps * steps * count for steps, count in self.counts.items()) / self.scale**2 + 2
        spread = Z * math.sqrt((squares / n - centre**2) / n)
        return max(centre - spread, -1.0), min(centre + spread, 1.0)

    def p_value(self) -> tuple[float, bool]:
        """Two-sided, and whether it is exact. Without repeats this is McNemar's exact test.

        If the two sides are alike, each sample's change was as likely to have had the other sign.
        """
        sizes = Counter[int]()
        for steps, count in self.counts.items():
            if steps and count:
                sizes[abs(steps)] += count
        if not self._total:
            return 1.0, True
        unit = math.gcd(*sizes)
        sizes = Counter({size // unit: count for size, count in sizes.items()})
        net = abs(self._total) // unit
        against = (sum(size * count for size, count in sizes.items()) - net) // 2
        if len(sizes) == 1:
            return min(2 * _binomial_tail(against, sizes.total()), 1.0), True
        if sizes.total() * (against + 1) <= EXACT_WORK:
            return min(2 * _subset_tail(against, sizes), 1.0), True
        deviation = math.sqrt(sum(size * size * count for size, count in sizes.items()))
        return math.erfc((net - 1) / deviation / math.sqrt(2)), False


def _binomial_tail(most: int, n: int) -> float:
    """The chance of no more than `most` heads in n tosses."""
    if n <= 1000:
        return sum(math.comb(n, k) for k in range(most + 1)) / (1 << n)
    top = math.lgamma(n + 1) - n * math.log(2)
    return math.fsum(math.exp(top - math.lgamma(k + 1) - math.lgamma(n - k + 1)) for k in range(most + 1))


def _subset_tail(most: int, sizes: Counter[int]) -> float:
    """The chance that the sizes, each taken on the toss of a coin, add up to no more than `most`."""
    chances = [1.0] + [0.0] * most
    for size in sizes.elements():
        taken = [0.0] * min(size, most + 1) + chances
        chances = [(without + with_it) / 2 for without, with_it in zip(chances, taken, strict=False)]
    return math.fsum(chances)
