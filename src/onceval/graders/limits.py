"""Ceilings on what one answer cost and how long it took. An unknown figure is under no ceiling."""

from typing import Any

from onceval.core.dispatch import Bundle
from onceval.core.options import Dollars, Duration, Options, seconds
from onceval.graders.base import Ask, Grader, Ungradable, Verdict, verdict


class _Limit(Grader):
    shorthand = "max"

    def reference(self, sample: dict[str, Any]) -> None:
        return None


class CostOptions(Options, kw_only=True):
    max: Dollars


class CostLimit(_Limit):
    Options = CostOptions

    async def grade(self, bundle: Bundle, reference: None, ask: Ask) -> Verdict:
        if bundle.usd is None:
            raise Ungradable("its cost is unknown")
        return verdict(round(bundle.usd, 12) <= self.options.max, f"it cost ${bundle.usd:.6g}")


class LatencyOptions(Options, kw_only=True):
    max: Duration

    def __post_init__(self) -> None:
        seconds(self.max)


class LatencyLimit(_Limit):
    Options = LatencyOptions

    async def grade(self, bundle: Bundle, reference: None, ask: Ask) -> Verdict:
        if bundle.ms is None:
            raise Ungradable("its latency is unknown")
        return verdict(bundle.ms <= 1000 * seconds(self.options.max), f"it took {bundle.ms / 1000:.3g} s")
