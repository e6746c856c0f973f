"""Decides a gate. It passes or fails only if it would however the holes had come out."""

from typing import Any

from onceval.core.gate import Gate


def decide(gate: Gate, targets: list[dict[str, Any]]) -> dict[str, str]:
    if invalid := sum(target["invalid"] for target in targets):
        return {"status": "blocked", "reason": f"the evidence of {invalid} trials is damaged"}
    least = gate.min_pass_rate
    for target in targets:
        if target["bounds"][1] < least:
            return {
                "status": "failed",
                "reason": f"{target['target']}: at most {target['bounds'][1]:.1%} pass, under {least:.1%}",
            }
    for target in targets:
        low, high = target["bounds"]
        if low < least:
            reason = f"{target['target']}: between {low:.1%} and {high:.1%} pass, so the holes decide if {least:.1%} is met"
            return {"status": "inconclusive", "reason": reason}
    return {
        "status": "passed",
        "reason": f"at least {min(t['pass_rate'] for t in targets):.1%} pass, and {least:.1%} must",
    }
