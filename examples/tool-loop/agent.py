"""A small agent with one tool. Each `ctx.chat` is journalled, so a crash costs only the turns not yet made."""

import operator

OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "^": pow}
CALCULATE = {
    "name": "calculate",
    "description": "Applies one operation to two numbers.",
    "parameters": {
        "type": "object",
        "properties": {
            "a": {"type": "number"},
            "operation": {"enum": list(OPERATIONS)},
            "b": {"type": "number"},
        },
        "required": ["a", "operation", "b"],
    },
}


def calculate(arguments: dict) -> str:
    try:
        return f"{OPERATIONS[arguments['operation']](float(arguments['a']), float(arguments['b'])):.12g}"
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        return f"error: {error!r}"


def solve(question: str, ctx) -> str:
    messages = [
        {"role": "system", "content": "Use the tool for all arithmetic. End with the result as a number."},
        {"role": "user", "content": question},
    ]
    while (reply := ctx.chat(messages, tools=[CALCULATE])).tool_calls:
        messages += [reply.message, *(use.result(calculate(use.arguments)) for use in reply.tool_calls)]
    return reply.text
