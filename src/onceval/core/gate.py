"""What an experiment must achieve. Every rule applies to each target by itself."""

# ruff: noqa: RUF012
# msgspec copies an empty default for each instance.

import re

from onceval.core.errors import suggest
from onceval.core.options import Dollars, Duration, Options, Share, seconds


class Gate(Options, kw_only=True):
    min_pass_rate: Share | None = None
    graders: dict[str, Share] = {}  # a minimum pass rate by grader's name
    tags: dict[str, Share] = {}  # and by tag
    critical: list[str | int] = []  # ids of samples that must pass every time
    critical_tags: list[str] = []
    max_cost_usd: Dollars | None = None
    max_latency: dict[str, Duration] = {}  # by percentile: p50, p95, max
    baseline: str | None = None
    max_drop: Share | None = None
    allow_changed_graders: bool = False

    def __post_init__(self) -> None:
        if self.baseline is None and (self.max_drop is not None or self.allow_changed_graders):
            raise ValueError("`max_drop` and `allow_changed_graders` need a `baseline`")
        if self.baseline is not None and not self.baseline.strip():
            raise ValueError("`baseline` is empty; name an experiment or an exported file")
        limits = (self.min_pass_rate, self.max_cost_usd, self.baseline)
        lists = (self.graders, self.tags, self.critical, self.critical_tags, self.max_latency)
        if all(limit is None for limit in limits) and not any(lists):
            raise ValueError("the gate has no rule; give one such as `min_pass_rate` or `baseline`")
        self.latency_limits()

    def latency_limits(self) -> list[tuple[str, float, float]]:
        """Each ceiling's name, percentile and milliseconds."""
        return [
            (name, _percent(name), round(seconds(limit) * 1000, 6))
            for name, limit in self.max_latency.items()
        ]

    def mistakes(self, graders: list[str]) -> list[str]:
        """The names that it gets wrong, given those of the eval's graders."""
        return [
            f"there is no grader {name!r}. {suggest(name, graders)}"
            for name in self.graders
            if name not in graders
        ]


def _percent(name: str) -> float:
    if name == "max":
        return 100.0
    if re.fullmatch(r"p[0-9]{1,3}(\.[0-9]+)?", name) and 0 < float(name[1:]) <= 100:
        return float(name[1:])
    raise ValueError(f"`max_latency` takes percentiles such as p50, p95 or max, not {name!r}")
