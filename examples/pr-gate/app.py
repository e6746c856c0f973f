"""A help desk that looks up orders with a tool, and answers all else from its handbook."""

import re
from pathlib import Path

ORDERS = {"1001": "was shipped on Monday", "1002": "is being packed"}
HANDBOOK = Path(__file__).with_name("handbook.txt").read_text(encoding="utf-8").splitlines()


def words(text):
    return {word.removesuffix("s") for word in re.findall(r"[a-z]{4,}", text.lower())}


def search(query):
    best = max(HANDBOOK, key=lambda passage: len(words(passage) & words(query)))
    return best if words(best) & words(query) else None


def answer(question, ctx):
    if order := re.search(r"\b\d{4}\b", question):
        status = ORDERS.get(order[0], "does not exist")
        ctx.tool_call("find_order", {"number": order[0]}, status)
        return f"Order {order[0]} {status}."
    passage = search(question)
    ctx.tool_call("search", {"query": question}, passage)
    return passage or "I do not know. Please write to our staff."
