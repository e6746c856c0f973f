"""A report as terminal text, in full or as a status."""

from collections.abc import Iterator, Sequence

from onceval.cli.output import count, dollars
from onceval.cli.render import COLOURS, Document, Page
from onceval.core.identity import as_text
from onceval.core.results import HOLES

_MEANINGS = {
    "ungraded": "answered, but a required grader gave no verdict",
    "in_doubt": "sent and maybe billed, with no answer stored",
    "blocked": "never answered; the calls that failed were not billed",
    "invalid": "the evidence is damaged",
    "pending": "not finished yet",
}
_RATES = ["passed", "failed", "holes", "pass rate", "95% interval", "cost"]


def cost_text(cost: Document) -> str:
    unknown = f" + {cost['unavailable']:,} unknown" if cost["unavailable"] and cost["usd"] is not None else ""
    return dollars(cost["usd"]) + unknown


def span(bounds: Sequence[float]) -> str:
    return f"{bounds[0]:.1%} to {bounds[1]:.1%}"


def show_status(report: Document, page: Page) -> None:
    _heading(report, page)
    counts = report["counts"]
    results = ", ".join(
        f"{number:,} {result.replace('_', ' ')}" for result, number in counts.items() if number
    )
    page.line(
        f"{report['planned'] - counts['pending']:,} of {count(report['planned'], 'trial')} done: {results}"
    )
    spent = {key: _sum([target[key] for target in report["targets"]]) for key in ("cost", "judge_cost")}
    judges = f", and {cost_text(spent['judge_cost'])} on judges" if _any(spent["judge_cost"]) else ""
    page.line(f"Spent: {cost_text(spent['cost'])}{judges}")
    _ending(report, page)


def _sum(costs: list[Document]) -> Document:
    usd, unavailable = sum(cost["usd"] or 0 for cost in costs), sum(cost["unavailable"] for cost in costs)
    unknown = not usd and any(cost["usd"] is None for cost in costs)
    return {"usd": None if unknown else usd, "unavailable": unavailable}


def _any(cost: Document) -> bool:
    return bool(cost["usd"] != 0 or cost["unavailable"])


def show_report(report: Document, page: Page) -> None:
    targets = report["targets"]
    _heading(report, page)
    page.line()
    page.table(["target", *_RATES], ([target["target"], *_rates(target)] for target in targets))
    if report["by"] is not None:
        page.line()
        rows = (
            [
                "(none)" if group["value"] is None else as_text(group["value"]),
                target["target"],
                *_rates(group),
            ]
            for groups in zip(*(target["groups"] for target in targets), strict=True)
            for target, group in zip(targets, groups, strict=True)
        )
        page.table([report["by"], "target", *_RATES], rows, left=2)
    for target in targets:
        if notes := [
            *_holes(target),
            *_steps(target),
            *_graders(target),
            *_repeats(target, report["repeats"]),
            *_spend(target),
        ]:
            page.line()
            page.line(target["target"], "bold")
            for note in notes:
                page.line(f"  {note}")
    page.line()
    _ending(report, page)
    if report["gate"] and len(checks := report["gate"]["checks"]) > 1:
        for check in checks:
            about = ", ".join(filter(None, (check["target"], check["rule"])))
            page.line(
                f"  {check['status']:<12} {about}: {check['reason']}", COLOURS.get(check["status"], "yellow")
            )
    if report["seal"]:
        page.line(f"Seal {report['seal']}", "dim")


def _heading(report: Document, page: Page) -> None:
    page.line(f"{report['name']}: {report['state']}, experiment {report['experiment'][:12]}", "bold")
    if set(report["draws"]) != {"0"}:
        draws = ", ".join(
            f"{count(number, 'trial')} at draw {draw}" for draw, number in sorted(report["draws"].items())
        )
        page.line(f"{draws}; follows {(report['parent'] or 'a lost experiment')[:12]}")


def _ending(report: Document, page: Page) -> None:
    for fault in report["damage"]:
        page.line(f"Damage: {fault}", "red")
    if stop := report["stop"]:
        page.line(f"Stopped ({stop['reason']}): {stop['message']}", "yellow")
    if gate := report["gate"]:
        page.line(f"Gate {gate['status']}: {gate['reason']}", COLOURS.get(gate["status"], "yellow"))


def _rates(summary: Document) -> list[object]:
    return [
        f"{summary['passed']:,}/{summary['planned']:,}",
        summary["failed"],
        sum(summary[hole] for hole in HOLES),
        f"{summary['pass_rate']:.1%}",
        span(summary["interval"]),
        cost_text(summary["cost"]),
    ]


def _holes(target: Document) -> Iterator[str]:
    if target["bounds"][0] != target["bounds"][1]:
        answered = target["passed"] + target["failed"]
        among = (
            f"; it is {target['answered_pass_rate']:.1%} of the {answered:,} with a verdict"
            if answered
            else ""
        )
        yield f"with the holes, the pass rate may be {span(target['bounds'])}{among}"
    for kind in sorted(target["codes"], key=lambda kind: (kind["result"] not in HOLES, kind["result"])):
        result, example = kind["result"], kind["example"]
        code = f" ({kind['code']})" if kind["code"] else ""
        meaning = f": {_MEANINGS[result]}" if result in HOLES else ""
        first = "" if result == "pending" else f", first in trial {example['trial'][:12]}"
        detail = f": {example['detail'][:300]}" if example["detail"] else ""
        yield f"{kind['count']:,} {result.replace('_', ' ')}{code}{meaning}{first}{detail}"


def _steps(target: Document) -> Iterator[str]:
    for step in target["steps"]:
        states = (
            f"{number:,} {state.replace('_', ' ')}" for state, number in step.items() if state != "step"
        )
        yield f"step {step['step']}: {', '.join(states)}"
    for found in target["findings"]:
        said = f"{found['finding'].replace('_', ' ')}: {found['reason']}"
        yield f"{found['by'] or 'an operator'} resolved step {found['step']} of trial {found['trial'][:12]} as {said}"


def _graders(target: Document) -> Iterator[str]:
    graders = target["graders"]
    # A lone grader that only says yes or no would repeat the table.
    if len(graders) > 1 or any(
        g["graded"] < g["asked"] or (g["valued"] and g["mean"] != g["passed"] / g["graded"]) for g in graders
    ):
        for grader in graders:
            passed = f", {grader['passed']:,} passed" * bool(grader["graded"])
            mean = f", mean {grader['mean']:.2f}" if grader["valued"] else ""
            mean += f" of {grader['valued']:,}" * (0 < grader["valued"] < grader["graded"])
            yield f"{grader['grader']}: {grader['graded']:,} of {grader['asked']:,} graded{passed}{mean}"
    for pair in target["agreement"]:
        if not pair["n"]:
            yield f"{pair['judge']} and {pair['labels']}: no trial has a verdict from both"
            continue
        kappa = "undefined" if pair["kappa"] is None else f"{pair['kappa']:.2f}"
        yield (
            f"{pair['judge']} agrees with {pair['labels']} on {pair['agreement']:.1%} of {pair['n']:,}, "
            f"kappa {kappa}: both pass {pair['both_passed']:,}, both fail {pair['both_failed']:,}, "
            f"only the judge passes {pair['only_judge_passed']:,}, only the labels {pair['only_labels_passed']:,}"
        )


def _repeats(target: Document, repeats: int) -> Iterator[str]:
    if repeats == 1:
        return
    holes = " (holes count as not passed)" * (target["bounds"][0] != target["bounds"][1])
    for key, sign, shown in ("pass_at", "@", (1, 2, 5, 10, repeats)), ("pass_all", "^", (2, 5, 10, repeats)):
        yield (
            ", ".join(f"pass{sign}{k} {rate:.1%}" for k, rate in target[key].items() if int(k) in shown)
            + holes
        )
    if (steady := target["consistency"])["samples"]:
        yield f"the repeats agree on {steady['rate']:.1%} of {count(steady['samples'], 'sample')}"


def _spend(target: Document) -> Iterator[str]:
    if latency := target["latency_ms"]:
        figures = ", ".join(f"{name} {_time(latency[name])}" for name in ("p50", "p95", "max"))
        yield f"latency {figures}" + f", over {latency['trials']:,}" * (latency["trials"] < target["planned"])
    if target["cost_per_pass"]:
        yield f"{dollars(target['cost_per_pass'])} per pass"
    for key, what in ("judge_cost", "judges"), ("earlier_draws_cost", "earlier draws"):
        if _any(target[key]):
            yield f"{what} cost {cost_text(target[key])}"


def _time(ms: float) -> str:
    return f"{ms / 1000:,.2f} s" if ms >= 1000 else f"{ms:.0f} ms" if ms >= 10 else f"{ms:.1f} ms"
