"""The official SDKs send the bodies that we send, and read the stand-in's replies as we do."""

import json
from typing import Any

import anthropic
import openai
import pytest
from provider import Provider
from provider_formats import Answer
from providers.client import Client

from onceval.core.dispatch import ToolCall

SHAPE = {
    "type": "object",
    "properties": {"a": {"type": "integer"}},
    "required": ["a"],
    "additionalProperties": False,
}
TOOL: Any = {"name": "add", "description": "Adds.", "parameters": SHAPE}
PICTURE = "data:image/png;base64,AAAA"
TALK: Any = [
    {"role": "system", "content": "Be brief."},
    {
        "role": "user",
        "content": [{"type": "text", "text": "Look"}, {"type": "image_url", "image_url": {"url": PICTURE}}],
    },
    {
        "role": "assistant",
        "content": None,
        "tool_calls": [
            {"id": id, "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
            for id in "xy"
        ],
    },
    {"role": "tool", "tool_call_id": "x", "content": "1"},
    {"role": "tool", "tool_call_id": "y", "content": "2"},
]
TEXT = '{"a": 12345}'

both_ways = pytest.mark.parametrize("stream", [False, True])


def agree(client: Client, **options: Any) -> None:
    bundle = client.bundle(TALK, tools=[TOOL], schema=SHAPE, params={"max_tokens": 50}, **options)
    assert (bundle.output, bundle.tool_calls) == (json.loads(TEXT), [ToolCall("add", {"a": 2})])
    theirs, ours = client.server.log
    assert (ours.path, ours.body) == (theirs.path, theirs.body)


@pytest.fixture(autouse=True)
def script(server: Provider) -> None:
    server.script = lambda _: Answer(TEXT, [("add", {"a": 2})], "Thinking it over", cached=60)


def openai_sdk(server: Provider) -> openai.OpenAI:
    return openai.OpenAI(base_url=server.url, api_key="k", max_retries=0, _strict_response_validation=True)


@both_ways
def test_chat_completions(client: Client, stream: bool) -> None:
    fields: dict[str, Any] = {
        "model": "right",
        "messages": TALK,
        "max_tokens": 50,
        "tools": [{"type": "function", "function": TOOL}],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "output", "schema": SHAPE, "strict": True},
        },
    }
    with openai_sdk(client.server) as sdk:
        reply: Any
        if stream:
            with sdk.chat.completions.stream(**fields, stream_options={"include_usage": True}) as events:
                reply = events.get_final_completion()
        else:
            reply = sdk.chat.completions.create(**fields)
    message = reply.choices[0].message
    assert (message.content, message.tool_calls[0].function.arguments) == (TEXT, '{"a": 2}')
    assert (reply.usage.prompt_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (100, 60)
    agree(client, stream=stream)


@both_ways
def test_responses(client: Client, stream: bool) -> None:
    items: list[openai.types.responses.ResponseInputItemParam] = [
        {"role": "system", "content": "Be brief."},
        {
            "role": "user",
            "content": [
                {"type": "input_text", "text": "Look"},
                {"type": "input_image", "image_url": PICTURE, "detail": "auto"},
            ],
        },
        {"type": "function_call", "call_id": "x", "name": "add", "arguments": '{"a": 1}'},
        {"type": "function_call", "call_id": "y", "name": "add", "arguments": '{"a": 1}'},
        {"type": "function_call_output", "call_id": "x", "output": "1"},
        {"type": "function_call_output", "call_id": "y", "output": "2"},
    ]
    fields: dict[str, Any] = {
        "model": "right",
        "input": items,
        "max_output_tokens": 50,
        "tools": [{"type": "function", "strict": False, **TOOL}],
        "text": {"format": {"type": "json_schema", "name": "output", "schema": SHAPE, "strict": True}},
    }
    with openai_sdk(client.server) as sdk:
        reply: Any
        if stream:
            with sdk.responses.stream(**fields) as events:
                reply = events.get_final_response()
        else:
            reply = sdk.responses.create(**fields)
    assert (reply.output_text, reply.output[-1].arguments, reply.usage.input_tokens) == (
        TEXT,
        '{"a": 2}',
        100,
    )
    agree(client, api="responses", stream=stream)


@both_ways
def test_messages(client: Client, stream: bool) -> None:
    turns: list[anthropic.types.MessageParam] = [
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look"},
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
            ],
        },
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": id, "name": "add", "input": {"a": 1}} for id in "xy"],
        },
        {
            "role": "user",
            "content": [
                {"type": "tool_result", "tool_use_id": "x", "content": "1"},
                {"type": "tool_result", "tool_use_id": "y", "content": "2"},
            ],
        },
    ]
    fields: dict[str, Any] = {
        "model": "right",
        "system": "Be brief.",
        "messages": turns,
        "max_tokens": 50,
        "tools": [{"name": "add", "description": "Adds.", "input_schema": SHAPE}],
        "output_config": {"format": {"type": "json_schema", "schema": SHAPE}},
    }
    url = client.server.url.removesuffix("/v1")
    with anthropic.Anthropic(
        base_url=url, api_key="k", max_retries=0, _strict_response_validation=True
    ) as sdk:
        reply: Any
        if stream:
            with sdk.messages.stream(**fields) as events:
                reply = events.get_final_message()
        else:
            reply = sdk.messages.create(**fields)
    thinking, text, call = reply.content
    assert (thinking.thinking, text.text, call.input) == ("Thinking it over", TEXT, {"a": 2})
    assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens) == (40, 60)
    agree(client, model="anthropic/right", stream=stream)
    assert client.server.log[1].headers["anthropic-version"] == "2023-06-01"


def test_an_open_schema_is_not_sent_as_strict(client: Client) -> None:
    client.bundle(schema={**SHAPE, "properties": {"a": {"type": "array", "items": {"type": "object"}}}})
    assert client.server.log[0].body["response_format"]["json_schema"]["strict"] is False


def test_the_sdk_reads_the_errors(server: Provider) -> None:
    with openai_sdk(server) as sdk, pytest.raises(openai.RateLimitError) as caught:
        sdk.responses.create(model="right", input="[quota]")
    assert caught.value.type == "insufficient_quota"
