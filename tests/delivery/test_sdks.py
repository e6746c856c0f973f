"""The official SDKs drive the stand-ins, and check every reply against their own types."""

import json

import anthropic
import openai
import pytest

STRICT = {"api_key": "none", "max_retries": 0, "_strict_response_validation": True}
PROMPTS = {"a": "1 + 1", "b": "2 + 2 [expired]", "c": "3 + 3 [400]"}


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def body(prompt):
    return {"model": "right", "max_tokens": 10, "messages": [{"role": "user", "content": prompt}]}


def test_openai_files_and_batches(vendor, write, engine):
    write("openai", 2)
    engine()
    vendor.office.page = 1
    with openai.OpenAI(base_url=vendor.url, **STRICT) as client:
        url = "/v1/chat/completions"
        lines = [
            {"custom_id": name, "method": "POST", "url": url, "body": body(p)} for name, p in PROMPTS.items()
        ]
        file = client.files.create(
            file=("in.jsonl", "\n".join(map(json.dumps, lines)).encode()), purpose="batch"
        )
        batch = client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h")
        assert client.batches.retrieve(batch.id).status == "in_progress"
        batch, ours = client.batches.list()
        assert (batch.status, batch.request_counts.completed, list(ours.metadata)) == (
            "expired",
            1,
            ["onceval"],
        )
        answer = json.loads(client.files.content(batch.output_file_id).text)["response"]["body"]
        assert openai.types.chat.ChatCompletion.model_validate(answer).choices[0].message.content == "2"
        assert len(client.files.content(batch.error_file_id).text.splitlines()) == 2


def test_openai_background_and_stored(vendor):
    with openai.OpenAI(base_url=vendor.url, **STRICT) as client:
        response = client.responses.create(model="right", input="1 + 2", background=True, store=True)
        assert response.status == client.responses.retrieve(response.id).status == "queued"
        assert client.responses.retrieve(response.id).output_text == "3"
        for n in "12":
            client.chat.completions.create(**body(f"{n} + 5"), store=True, metadata={"k": n})
        (found,) = client.chat.completions.list(metadata={"k": "2"})
        assert found.choices[0].message.content == "7"


def test_anthropic_batches(vendor, write, engine):
    write("anthropic", 2)
    engine()
    vendor.office.page = 1
    with anthropic.Anthropic(base_url=vendor.url.removesuffix("/v1"), **STRICT) as client:
        batches = client.messages.batches
        batch = batches.create(
            requests=[{"custom_id": name, "params": body(p)} for name, p in PROMPTS.items()]
        )
        assert batches.retrieve(batch.id).processing_status == "in_progress"
        assert [each.request_counts.succeeded for each in batches.list()] == [1, 2]
        results = {each.custom_id: each.result for each in batches.results(batch.id)}
        assert [results[name].type for name in "abc"] == ["succeeded", "expired", "errored"]
        assert results["a"].message.content[0].text == "2"
        assert results["c"].error.error.type == "invalid_request_error"
