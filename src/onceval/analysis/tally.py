"""Adds up the results of one target, or of a group of its samples."""

import math
from array import array
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import product
from typing import Any

from onceval.analysis.samples import verdict_of
from onceval.analysis.statistics import clustered_wilson, kappa, pass_all, pass_at, percentile, share
from onceval.core.plan import Column, Design
from onceval.core.results import HOLES, RESULTS, Cost, Row

PERCENTILES = {"p50": 50, "p90": 90, "p95": 95, "p99": 99, "max": 100}


@dataclass(slots=True)
class _Marks:
    """What one grader said."""

    asked: int = 0
    passed: int = 0
    failed: int = 0
    valued: int = 0
    total: float = 0.0


class Tally:
    """Takes rows in the plan's order, so that the repeats of a sample come together."""

    def __init__(self, design: Design) -> None:
        self._repeats, self._columns = design.repeats, design.columns
        self.kinds: dict[tuple[str, str], list[int]] = {}  # by result and code: count, first position
        self.cost, self.judge_cost = Cost(), Cost()
        self.latencies = array("d")
        self.steps: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.resolved: list[int] = []  # the positions of trials with an operator's finding
        self._samples: defaultdict[tuple[int, int], int] = defaultdict(int)  # by passes and failures
        self._passes = self._failures = 0
        self._marks = [_Marks() for _ in design.columns]
        self._input = self._output = self._metered = 0
        judges, labels = (
            [i for i, c in enumerate(self._columns) if c.role == r] for r in ("judge", "labels")
        )
        self._crossed = {pair: Counter[tuple[bool | None, bool | None]]() for pair in product(judges, labels)}

    def add(self, position: int, row: Row) -> None:
        result = row.result
        if kind := self.kinds.get((result, row.code)):
            kind[0] += 1
        else:
            self.kinds[result, row.code] = [1, position]
        passed, failed = result == "passed", result == "failed"
        self._passes += passed
        self._failures += failed
        if (position + 1) % self._repeats == 0:
            self._samples[self._passes, self._failures] += 1
            self._passes = self._failures = 0
        if row.ms is not None and (passed or failed):
            self.latencies.append(row.ms)
        self.cost.add(row.cost)
        if row.judge_cost:
            self.judge_cost.add(row.judge_cost)
        if row.tokens:
            self._input += row.tokens[0]
            self._output += row.tokens[1]
            self._metered += 1
        for step, state in row.steps:
            self.steps[step][state] += 1
        if row.resolved:
            self.resolved.append(position)
        for mark in row.marks:
            marks = self._marks[mark.column]
            marks.asked += 1
            if mark.status == "passed":
                marks.passed += 1
            elif mark.status == "failed":
                marks.failed += 1
            else:
                continue
            if mark.value is not None:
                marks.valued += 1
                marks.total += mark.value
        for (judge, labels), table in self._crossed.items():
            table[verdict_of(row.marks, judge), verdict_of(row.marks, labels)] += 1

    @property
    def counts(self) -> dict[str, int]:
        counts: dict[str, int] = dict.fromkeys(RESULTS, 0)
        for (result, _), (count, _) in self.kinds.items():
            counts[result] += count
        return counts

    def summary(self) -> dict[str, Any]:
        counts, cost = self.counts, self.cost
        planned, passed = sum(counts.values()), counts["passed"]
        return {
            "planned": planned,
            **counts,
            "pass_rate": passed / planned,
            "bounds": [passed / planned, (passed + sum(counts[hole] for hole in HOLES)) / planned],
            **self._over_samples(),
            "answered_pass_rate": share(passed, passed + counts["failed"]),
            "tokens": {
                "input": self._input if self._metered else None,
                "output": self._output if self._metered else None,
            },
            "tokens_known_for": self._metered,
            "cost": money(cost),
            "cost_per_pass": None if cost.unavailable else share(round(cost.usd, 12), passed),
            "judge_cost": money(self.judge_cost),
            "latency_ms": self._latency(),
            "graders": [_grader(*pair) for pair in zip(self._columns, self._marks, strict=True)],
            "agreement": [
                {
                    "judge": self._columns[judge].name,
                    "labels": self._columns[labels].name,
                    **_agreement(table),
                }
                for (judge, labels), table in self._crossed.items()
            ],
        }

    def _over_samples(self) -> dict[str, Any]:
        repeats, clusters, whole, steady = self._repeats, Counter[int](), 0, 0
        for (passes, failures), count in self._samples.items():
            clusters[passes] += count
            whole += count * (passes + failures == repeats)
            steady += count * (repeats in (passes, failures))
        ks = [k for k in sorted({*range(1, 11), 25, 50, 100, repeats}) if k <= repeats]
        return {
            "interval": list(clustered_wilson(clusters, repeats)),
            "samples": clusters.total(),
            "pass_at": {str(k): pass_at(clusters, repeats, k) for k in ks},
            "pass_all": {str(k): pass_all(clusters, repeats, k) for k in ks},
            "consistency": {"samples": whole, "rate": share(steady, whole)} if repeats > 1 else None,
        }

    def _latency(self) -> dict[str, Any] | None:
        if not (ordered := sorted(self.latencies)):
            return None
        figures = {name: round(percentile(ordered, percent), 3) for name, percent in PERCENTILES.items()}
        return {"trials": len(ordered), "mean": round(math.fsum(ordered) / len(ordered), 3), **figures}


def _grader(column: Column, marks: _Marks) -> dict[str, Any]:
    return {
        "grader": column.name,
        "role": column.role or None,
        "asked": marks.asked,
        "graded": marks.passed + marks.failed,
        "passed": marks.passed,
        "valued": marks.valued,
        "mean": share(marks.total, marks.valued),
    }


def _agreement(table: Counter[tuple[bool | None, bool | None]]) -> dict[str, Any]:
    both, judge, labels, neither = (table[a, b] for a in (True, False) for b in (True, False))
    n = both + judge + labels + neither
    return {
        "n": n,
        "agreement": share(both + neither, n),
        "kappa": kappa(both, judge, labels, neither),
        "both_passed": both,
        "only_judge_passed": judge,
        "only_labels_passed": labels,
        "both_failed": neither,
    }


def money(cost: Cost) -> dict[str, Any]:
    """`usd` is the known part, and None if no part is known."""
    return {
        "usd": None if cost.unavailable and not cost.usd else round(cost.usd, 12),
        "unavailable": cost.unavailable,
    }
