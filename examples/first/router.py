"""Sends a support ticket to the team whose words it uses most."""

import re

TEAMS = {
    "security": {"hacked", "phishing", "stolen", "suspicious", "leaked"},
    "billing": {"charge", "charged", "invoice", "refund", "card", "price"},
    "shipping": {"parcel", "delivery", "tracking", "arrived", "address"},
    "account": {"password", "login", "email", "profile", "delete"},
}


def route(ticket: str) -> str:
    words = set(re.findall(r"[a-z]+", ticket.lower()))
    if words & TEAMS["security"]:
        return "security"
    team = max(TEAMS, key=lambda name: len(words & TEAMS[name]))
    return team if words & TEAMS[team] else "general"
