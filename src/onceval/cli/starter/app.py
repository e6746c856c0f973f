"""The application under test. Put your own here."""

import re


def answer(question: str) -> str:
    return str(sum(int(number) for number in re.findall(r"\d+", question)))
