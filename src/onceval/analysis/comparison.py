"""Two targets, paired by sample."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from onceval.analysis.paired import Differences
from onceval.analysis.sides import Side, matched
from onceval.analysis.statistics import share
from onceval.core.errors import Mistake

Document = dict[str, Any]


class Pairing:
    """Sorts the samples of two sides into those that can be compared and those that cannot."""

    def __init__(self, a: Side, b: Side) -> None:
        self.a, self.b = a, b
        self.only_a = [id for id in a.outcomes if id not in b.outcomes]
        self.only_b: list[str] = []
        self.edited: list[str] = []  # the same id, but another question or answer
        self.holed: list[str] = []
        self.changed: list[str] = []
        self.graded_differently = 0
        # How many shared samples had these passes and holes in A, and these in B.
        self._table: defaultdict[tuple[int, int, int, int], int] = defaultdict(int)
        same_template = a.template == b.template
        for id, y in b.outcomes.items():
            if (x := a.outcomes.get(id)) is None:
                self.only_b.append(id)
            elif (x.row != y.row and None not in (x.row, y.row)) or (same_template and x.prompt != y.prompt):
                self.edited.append(id)
            else:
                self._table[x.passed, x.holes, y.passed, y.holes] += 1
                if x.graders != y.graders and None not in (x.graders, y.graders):
                    self.graded_differently += 1
                if x.holes or y.holes:
                    self.holed.append(id)
                elif x.passed * b.repeats != y.passed * a.repeats:
                    self.changed.append(id)

    def _differences(self, outcomes: Iterator[tuple[int, int, int]]) -> Differences:
        scale, counts = math.lcm(self.a.repeats, self.b.repeats), Counter[int]()
        for before, after, count in outcomes:
            counts[after * scale // self.b.repeats - before * scale // self.a.repeats] += count
        return Differences(counts, scale)

    def _pairs(self) -> Iterator[tuple[int, int, int]]:
        return ((a, b, n) for (a, a_holes, b, b_holes), n in self._table.items() if not a_holes + b_holes)

    @property
    def observed(self) -> Differences:
        """Over the samples that have no hole."""
        return self._differences(self._pairs())

    @property
    def worst(self) -> Differences:
        """Over all shared samples, had A's holes passed and B's failed."""
        return self._differences((a + holes, b, n) for (a, holes, b, _), n in self._table.items())

    @property
    def best(self) -> Differences:
        return self._differences((a, b + holes, n) for (a, _, b, holes), n in self._table.items())

    def rates(self) -> tuple[float | None, float | None]:
        """Each side's pass rate over the pairs."""
        pairs = self.observed.pairs
        return (
            share(sum(a * n for a, _, n in self._pairs()), pairs * self.a.repeats),
            share(sum(b * n for _, b, n in self._pairs()), pairs * self.b.repeats),
        )

    def grader_change(self) -> str:
        a, b = self.a.graders, self.b.graders
        names = ", ".join(name for name in a | b if a.get(name) != b.get(name))
        samples = f"{self.graded_differently:,} of the shared samples"
        return f"the graders differ for {samples}" + f" ({names})" * bool(names)

    def objections(self) -> Iterator[Document]:
        """Why the difference may not be the targets' doing."""
        if self.graded_differently:
            yield {"code": "graders", "message": self.grader_change()}
        if self.edited:
            message = f"the input or expected differs for {len(self.edited):,} of the ids, which are left out"
            yield {"code": "samples", "message": message}
        if self.a.repeats != self.b.repeats:
            message = f"the repeats differ ({self.a.repeats} and {self.b.repeats}), so each sample's rates are paired"
            yield {"code": "repeats", "message": message}
        if not self.observed.pairs:
            yield {"code": "no_pairs", "message": "no sample has a result on both sides"}


def compare(a: Side, b: Side) -> Document:
    pairing = Pairing(a, b)
    observed, worst, objections = pairing.observed, pairing.worst, list(pairing.objections())
    figures: Document = dict.fromkeys(("difference", "interval", "p_value", "test"))
    if observed.pairs:
        p_value, exact = observed.p_value()
        figures = {
            "difference": observed.mean,
            "interval": list(observed.interval()),
            "p_value": p_value,
            "test": "mcnemar_exact"
            if observed.scale == 1
            else "sign_flip_exact"
            if exact
            else "sign_flip_normal",
        }
    return {
        **{
            key: {
                "experiment": side.experiment,
                "file": side.file,
                "target": side.target,
                "repeats": side.repeats,
                "pass_rate": rate,
            }
            for key, side, rate in zip("ab", (a, b), pairing.rates(), strict=True)
        },
        "pairs": observed.pairs,
        **figures,
        "bounds": [worst.mean, pairing.best.mean] if worst.pairs else None,
        "better": sum(count for steps, count in observed.counts.items() if steps > 0),
        "worse": sum(count for steps, count in observed.counts.items() if steps < 0),
        "comparable": not objections,
        "objections": objections,
        "changed": [
            {"sample": id, "a": a.outcomes[id].passed / a.repeats, "b": b.outcomes[id].passed / b.repeats}
            for id in pairing.changed
        ],
        "unpaired": {
            "only_a": pairing.only_a,
            "only_b": pairing.only_b,
            "hole": pairing.holed,
            "edited": pairing.edited,
        },
    }


def compare_all(before: list[Side], after: list[Side]) -> Document:
    """One comparison stands at the top level. Several are listed, and never pooled."""
    if not (pairs := matched(before, after)):
        labels = " and ".join(f"({', '.join(side.target for side in sides)})" for sides in (before, after))
        raise Mistake(
            f"The two sides share no target: {labels}. Name one on each side, as in A:LABEL B:LABEL."
        )
    unmatched = {
        key: [side.target for side in sides if not any(side is pair[place] for pair in pairs)]
        for place, (key, sides) in enumerate((("a", before), ("b", after)))
    }
    comparisons = [compare(a, b) for a, b in pairs]
    pooled = dict.fromkeys(("pairs", "difference", "interval", "p_value"))
    top = comparisons[0] if len(comparisons) == 1 else pooled | {"comparisons": comparisons}
    return top | {"unmatched_targets": unmatched}
