"""What the loopback provider is asked and answers, and how each of its three APIs spells an answer."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass
class Call:
    """A request for an answer."""

    time: float  # time.monotonic()
    wire: str  # "chat", "responses" or "messages"
    path: str
    headers: dict[str, str]
    body: Json
    model: str
    prompt: str  # the text of the last message
    number: int  # 1 for the first request with this model and prompt
    billed: bool = False

    @property
    def key(self) -> str:
        return api_key(self.headers)

    def tagged(self, tag: str) -> bool:
        found = "[" in self.prompt and re.search(rf"\[{tag}(-once|-always)?\]", self.prompt)
        return bool(found) and (self.number == 1 or f"[{tag}-once]" not in self.prompt)


@dataclass
class Answer:
    """What the model says, to be put into the format that was asked for."""

    text: str | None = None
    tool_calls: list[tuple[str, Any]] = field(default_factory=list)  # names and arguments
    reasoning: str = ""
    end: str = "stop"  # or "length", "filter", "refusal"
    tokens: tuple[int, int] | None = (100, 10)
    cached: int = 0  # of the input tokens


@dataclass
class Http:
    """A reply sent as it is."""

    status: int
    body: Any = b""  # bytes, or a JSON value
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0.0

    def encode(self) -> bytes:
        body = self.body if isinstance(self.body, bytes) else json.dumps(self.body).encode()
        headers = {"content-type": "application/json", "content-length": len(body), **self.headers}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"HTTP/1.1 {self.status} Reply\r\n{lines}\r\n".encode("latin-1") + body


def api_key(headers: dict[str, str]) -> str:
    bearer = headers.get("authorization", "").removeprefix("Bearer ")
    return headers.get("x-api-key") or headers.get("api-key") or bearer


def render(call: Call, answer: Answer, request_id: str) -> Http:
    if call.wire == "messages" and answer.end == "filter":  # Anthropic has no stop reason for it
        error = {"type": "invalid_request_error", "message": "Output blocked by content filtering policy"}
        return Http(400, {"type": "error", "error": error})
    whole, pieces = FORMATS[call.wire]
    document = whole(call, answer)
    reply = stream(list(pieces(call, document))) if call.body.get("stream") else Http(200, document)
    reply.headers["request-id" if call.wire == "messages" else "x-request-id"] = request_id
    return reply


def stream(events: list[Json | None]) -> Http:
    text = ""
    for event in events:
        text += f"event: {event['type']}\n" if event and "type" in event else ""
        text += f"data: {json.dumps(event) if event else '[DONE]'}\n\n"
    return Http(200, text.encode(), {"content-type": "text/event-stream"})


def _split(text: str | None) -> list[str]:
    return re.findall(r"(?s).{1,5}", text or "")


def _chat(call: Call, answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text}
    if answer.end == "refusal":
        message.update(content=None, refusal=answer.text)
    if answer.reasoning:
        message["reasoning_content"] = answer.reasoning
    if answer.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"call_{i}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(given)},
            }
            for i, (name, given) in enumerate(answer.tool_calls)
        ]
    usual = "tool_calls" if answer.tool_calls else "stop"
    finish = {"length": "length", "filter": "content_filter"}.get(answer.end, usual)
    document: Json = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": call.model}
    document["choices"] = [{"index": 0, "message": message, "finish_reason": finish}]
    if answer.tokens:
        read, written = answer.tokens
        document["usage"] = {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
        }
        if answer.cached:
            document["usage"]["prompt_tokens_details"] = {"cached_tokens": answer.cached}
    return document


def _chat_events(call: Call, document: Json) -> Iterator[Json | None]:
    base = {"id": document["id"], "object": "chat.completion.chunk", "created": 0, "model": call.model}

    def chunk(finish: str | None = None, **delta: Any) -> Json:
        return {**base, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    choice = document["choices"][0]
    yield chunk(role="assistant")
    for name in ("reasoning_content", "content", "refusal"):
        yield from (chunk(**{name: piece}) for piece in _split(choice["message"].get(name)))
    for index, made in enumerate(choice["message"].get("tool_calls", ())):
        yield chunk(tool_calls=[{**made, "index": index, "function": {**made["function"], "arguments": ""}}])
        for piece in _split(made["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
    yield chunk(choice["finish_reason"])
    if "usage" in document and call.body.get("stream_options", {}).get("include_usage"):
        yield {**base, "choices": [], "usage": document["usage"]}
    yield None


def _response(call: Call, answer: Answer) -> Json:
    output: list[Json] = []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        output.append({"type": "reasoning", "id": "rs_1", "summary": summary})
    if answer.text is not None:
        part: Json = {"type": "output_text", "text": answer.text, "annotations": []}
        if answer.end == "refusal":
            part = {"type": "refusal", "refusal": answer.text}
        output.append(
            {"type": "message", "id": "m_1", "role": "assistant", "status": "completed", "content": [part]}
        )
    for i, (name, given) in enumerate(answer.tool_calls):
        output.append(
            {"type": "function_call", "call_id": f"call_{i}", "name": name, "arguments": json.dumps(given)}
        )
    reason = {"length": "max_output_tokens", "filter": "content_filter"}.get(answer.end)
    document: Json = {
        "id": "resp_1",
        "object": "response",
        "created_at": 0,
        "model": call.model,
        "error": None,
    }
    document.update(output=output, parallel_tool_calls=True, tool_choice="auto", tools=[])
    document.update(
        status="incomplete" if reason else "completed", incomplete_details=reason and {"reason": reason}
    )
    if answer.tokens:
        document["usage"] = {
            "input_tokens": answer.tokens[0],
            "input_tokens_details": {"cached_tokens": answer.cached, "cache_write_tokens": 0},
            "output_tokens": answer.tokens[1],
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": sum(answer.tokens),
        }
    return document


def _response_events(call: Call, document: Json) -> Iterator[Json | None]:
    started: Json = {
        **document,
        "status": "in_progress",
        "output": [],
        "usage": None,
        "incomplete_details": None,
    }
    events: list[tuple[str, Json]] = [("created", {"response": started})]
    for index, item in enumerate(document["output"]):
        empty = {**item, "content": []} if "content" in item else item
        events.append(("output_item.added", {"output_index": index, "item": empty}))
        for part in item.get("content", ()):
            place = {"output_index": index, "item_id": item["id"], "content_index": 0}
            name = "text" if "text" in part else "refusal"
            events.append(("content_part.added", {**place, "part": {**part, name: ""}}))
            events += [
                (f"{part['type']}.delta", {**place, "delta": p, "logprobs": []}) for p in _split(part[name])
            ]
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append((document["status"], {"response": document}))
    for number, (kind, fields) in enumerate(events):
        yield {"type": f"response.{kind}", "sequence_number": number, **fields}


def _message(call: Call, answer: Answer) -> Json:
    content: list[Json] = []
    if answer.reasoning:
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": "signed"})
    if answer.text is not None:
        content.append({"type": "text", "text": answer.text})
    for i, (name, given) in enumerate(answer.tool_calls):
        content.append({"type": "tool_use", "id": f"toolu_{i}", "name": name, "input": given})
    usual = "tool_use" if answer.tool_calls else "end_turn"
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(answer.end, usual)
    document: Json = {"id": "msg_1", "type": "message", "role": "assistant", "model": call.model}
    document.update(content=content, stop_reason=stop, stop_sequence=None)
    if answer.tokens:
        document["usage"] = {
            "input_tokens": answer.tokens[0] - answer.cached,
            "cache_read_input_tokens": answer.cached,
            "output_tokens": answer.tokens[1],
        }
    return document


def _message_events(call: Call, document: Json) -> Iterator[Json | None]:
    usage = document.get("usage")
    started = {
        **document,
        "content": [],
        "stop_reason": None,
        "usage": usage and {**usage, "output_tokens": 1},
    }
    yield {"type": "message_start", "message": started}
    yield {"type": "ping"}
    for index, block in enumerate(document["content"]):
        empty: Json
        kind = name = block["type"]
        if kind == "tool_use":
            empty, text, kind, name = {"input": {}}, json.dumps(block["input"]), "input_json", "partial_json"
        else:
            empty, text = {name: ""}, block[name]
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **empty}}
        for piece in _split(text):
            yield {
                "type": "content_block_delta",
                "index": index,
                "delta": {"type": f"{kind}_delta", name: piece},
            }
        yield {"type": "content_block_stop", "index": index}
    end = {"stop_reason": document["stop_reason"], "stop_sequence": None}
    yield {
        "type": "message_delta",
        "delta": end,
        "usage": usage and {"output_tokens": usage["output_tokens"]},
    }
    yield {"type": "message_stop"}


FORMATS = {
    "chat": (_chat, _chat_events),
    "responses": (_response, _response_events),
    "messages": (_message, _message_events),
}
