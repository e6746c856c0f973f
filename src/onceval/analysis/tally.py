"""Adds up the results of one target."""

from array import array
from collections import Counter, defaultdict
from typing import Any

from onceval.analysis.statistics import clustered_wilson, pass_at
from onceval.core.plan import Column
from onceval.core.results import HOLES, RESULTS, Cost, Row


class Tally:
    """Takes rows in the plan's order, so that the repeats of a sample come together."""

    def __init__(self, repeats: int) -> None:
        self.repeats = repeats
        self.kinds: dict[tuple[str, str], list[int]] = {}  # by result and code: count, first position
        self.clusters: Counter[int] = Counter()
        self.marks: defaultdict[tuple[int, str], list[float]] = defaultdict(lambda: [0, 0.0])  # count, sum
        self.cost, self.judge_cost = Cost(), Cost()
        self.tokens = [0, 0]
        self.metered = 0
        self.latencies = array("f")
        self._passes = 0

    def add(self, position: int, row: Row) -> None:
        self.kinds.setdefault((row.result, row.code), [0, position])[0] += 1
        self._passes += row.result == "passed"
        if (position + 1) % self.repeats == 0:
            self.clusters[self._passes] += 1
            self._passes = 0
        for mark in row.marks:
            entry = self.marks[mark.column, mark.status]
            entry[0] += 1
            entry[1] += mark.value or 0.0
        self.cost.add(row.cost)
        if row.judge_cost:
            self.judge_cost.add(row.judge_cost)
        if row.tokens:
            self.tokens[0] += row.tokens[0]
            self.tokens[1] += row.tokens[1]
            self.metered += 1
        if row.ms is not None:
            self.latencies.append(row.ms)

    @property
    def counts(self) -> dict[str, int]:
        return {
            result: sum(n for (kind, _), (n, _) in self.kinds.items() if kind == result) for result in RESULTS
        }

    def summary(self, columns: list[Column]) -> dict[str, Any]:
        counts = self.counts
        planned, passed = sum(counts.values()), counts["passed"]
        ks = [k for k in sorted({*range(1, 11), 25, 50, 100, self.repeats}) if k <= self.repeats]
        return {
            "planned": planned,
            **counts,
            "pass_rate": passed / planned,
            "bounds": [passed / planned, (passed + sum(counts[hole] for hole in HOLES)) / planned],
            "interval": list(clustered_wilson(self.clusters, self.repeats)),
            "pass_at": {str(k): pass_at(self.clusters, self.repeats, k) for k in ks},
            "tokens": dict(
                zip(("input", "output"), self.tokens if self.metered else (None, None), strict=True)
            ),
            "tokens_known_for": self.metered,
            "cost": money(self.cost),
            "judge_cost": money(self.judge_cost),
            "graders": [self._grader(index, column.name) for index, column in enumerate(columns)],
        }

    def _grader(self, index: int, name: str) -> dict[str, Any]:
        marks = {status: entry for (column, status), entry in self.marks.items() if column == index}
        (passed, high), (failed, low) = marks.get("passed", (0, 0)), marks.get("failed", (0, 0))
        graded = passed + failed
        return {
            "grader": name,
            "asked": sum(count for count, _ in marks.values()),
            "graded": graded,
            "passed": passed,
            "mean": (high + low) / graded if graded else None,
        }


def money(cost: Cost) -> dict[str, Any]:
    """`usd` is the known part, and None if no part is known."""
    return {
        "usd": None if cost.unavailable and not cost.known else round(cost.usd, 12),
        "unavailable": cost.unavailable,
    }
