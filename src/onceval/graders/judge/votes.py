"""A panel's verdict. A missing vote decides nothing, unless it could have."""

from onceval.graders.base import Verdict


def count_votes(verdicts: dict[str, Verdict], votes: str | int) -> Verdict:
    by_name = {"majority": len(verdicts) // 2 + 1, "all": len(verdicts), "any": 1}
    needed = votes if isinstance(votes, int) else by_name[votes]
    statuses = [verdict.status for verdict in verdicts.values()]
    passes, fails = statuses.count("passed"), statuses.count("failed")
    lines = [f"{name} {verdict.status}: {verdict.reason}".strip(": ") for name, verdict in verdicts.items()]
    reason = "\n".join([f"{passes} of {len(statuses)} votes to pass, and {needed} needed", *lines])
    if passes >= needed or len(statuses) - fails < needed:
        return Verdict("passed" if passes >= needed else "failed", passes / (passes + fails), reason)
    return Verdict("unscorable" if "unscorable" in statuses else "uncertain", None, reason)
