"""The official SDKs, and plainer clients, through the relay."""

import socket
import sys
import threading

import pytest
from harness import model, wait_until
from provider_formats import Answer, Http

KEY = "sk-real-0123456789abcdef"


@pytest.fixture
def through(project, provider):
    """Runs a function's body as a target, and gives its exported row."""

    def run(body, code=0, settings=None, **options):
        lines = "".join(f"    {line}\n" for line in body.strip("\n").splitlines())
        (project.folder / "app.py").write_text(f"def answer(question, ctx):\n  if True:\n{lines}")
        provider.key = project.env["OPENAI_API_KEY"] = project.env["ANTHROPIC_API_KEY"] = KEY
        target = {"python": "app.py:answer", **model(provider), **options}
        project.eval([{"input": "2 + 3"}], targets=[target], graders=[{"regex": "."}], **settings or {})
        project("run", code=code)
        return project.export()[0]

    return run


def with_tools(call):
    return Answer("5", [("add", {"a": 2})]) if call.body.get("tools") else None


def test_the_openai_sdk(through, provider):
    provider.script = with_tools
    row = through("""
        import openai
        client = openai.OpenAI(base_url=ctx.base_url, api_key=ctx.api_key)
        ask = dict(model=ctx.model, messages=[{"role": "user", "content": question}])
        tool = {"name": "add", "parameters": {"type": "object"}}
        create, tools = client.chat.completions.create, [{"type": "function", "function": tool}]
        with client.chat.completions.stream(**ask, tools=tools) as stream:
            streamed = stream.get_final_completion().choices[0].message.tool_calls[0].function.arguments
        with client.responses.stream(model=ctx.model, input=question, tools=[{"type": "function", **tool}]) as stream:
            response = stream.get_final_response()
        return [
            create(**ask).choices[0].message.content,
            "".join(chunk.choices[0].delta.content or "" for chunk in create(**ask, stream=True)),
            create(**ask, tools=tools).choices[0].message.tool_calls[0].function.name,
            streamed,
            client.responses.create(model=ctx.model, input=question).output_text,
            response.output[-1].name,
            [listed.id for listed in client.models.list()],
        ]
    """)
    assert row["output"] == ["5", "5", "add", '{"a": 2}', "5", "add", ["right"]]
    assert (row["usage"]["input"], row["cost_usd"], row["model"]) == (
        600,
        pytest.approx(6 * 0.00012),
        "right",
    )


def test_the_anthropic_sdk(through, provider):
    provider.script = with_tools
    row = through(
        """
        import anthropic
        client = anthropic.Anthropic(base_url=ctx.base_url, api_key=ctx.api_key)
        ask = dict(model=ctx.model, max_tokens=9000, messages=[{"role": "user", "content": question}])
        with client.messages.stream(**ask, tools=[{"name": "add", "input_schema": {"type": "object"}}]) as stream:
            used = stream.get_final_message().content[-1].input
        return [client.messages.create(**ask).content[0].text, used]
        """,
        model="anthropic/right",
    )
    assert row["output"] == ["5", {"a": 2}]
    assert (row["usage"]["output"], provider.log[0].body["max_tokens"]) == (20, 9000)


POST = """
        import json, urllib.error, urllib.request as http
        def post(key=ctx.api_key, path="/chat/completions", timeout=30, **body):
            body = {"model": ctx.model, "messages": [{"role": "user", "content": question}], **body}
            request = http.Request(ctx.base_url + path, json.dumps(body).encode(), {"authorization": f"Bearer {key}"})
            try:
                return json.load(http.urlopen(request, timeout=timeout))["choices"][0]["message"]["content"]
            except urllib.error.HTTPError as error:
                return error.code
"""


def test_it_takes_only_its_token_and_its_models(through, provider):
    row = through(
        POST
        + """
        refused = [post(key="guess"), post(model="wrong"), post(path="/files"), post(path="/messages")]
        return [*refused, post(model="half")]
        """,
        other_models=["half"],
    )
    assert row["output"] == [401, 403, 404, 404, "6"]
    assert provider.bill().billed == 1


def test_the_evals_params_win_and_the_lower_limit_holds(through, provider):
    through(
        POST + "        return [post(temperature=1, max_tokens=9), post(max_tokens=99), post()]",
        params={"temperature": 0, "max_tokens": 50},
    )
    assert [(call.body["temperature"], call.body["max_tokens"]) for call in provider.log] == [
        (0, 9),
        (0, 50),
        (0, 50),
    ]


def test_a_resend_is_not_bought_again_but_a_repeat_is(through, provider):
    provider.latency = 1
    row = through(
        POST
        + """
        import openai
        for _ in range(2):
            try:
                post(timeout=0.2)
            except TimeoutError:
                pass
        answers = [post(), post()]
        hasty = openai.OpenAI(base_url=ctx.base_url, api_key=ctx.api_key, timeout=0.5, max_retries=5)
        return answers + [hasty.responses.create(model=ctx.model, input=question).output_text]
        """
    )
    assert (row["output"], provider.bill().billed) == (["5", "5", "5"], 3)


def test_rate_limits_and_outages_are_absorbed(through, provider):
    faults = iter(
        [Http(429, {"error": {}}, {"retry-after": "0.1"}), Http(503, {"error": {}}), Http(529, {"error": {}})]
    )
    provider.script = lambda call: next(faults, None)
    row = through(POST + "        return post()")
    assert (row["output"], row["trace"][0]["retries"], len(row["attempts"])) == ("5", 3, 1)


def test_waiting_for_the_provider_does_not_use_up_the_time_limit(through, provider):
    provider.script = lambda call: (
        Http(429, {"error": {}}, {"retry-after": "3"}) if len(provider.log) == 1 else None
    )
    row = through(POST + "        return post()", timeout=2)
    assert (row["result"], provider.bill().billed) == ("passed", 1)


def test_a_refused_request_is_the_clients_to_handle(through):
    ask = '[{"role": "user", "content": "%s"}]'
    row = through(
        POST
        + f"        return [post(messages={ask % '[too-long]'}), post(messages={ask % '[bad-param]'}), post()]"
    )
    assert row["output"] == [400, 400, "5"]


def test_a_stream_is_not_held_back(project, through, provider):
    """The provider sends the rest only once the client has seen the first piece."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def serve():
            for reply in (
                b"HTTP/1.1 404 No\r\nconnection: close\r\n\r\n",
                b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n",
            ):
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    connection.sendall(reply)
                    if b"200" in reply:
                        connection.sendall(
                            b'data: {"choices": [{"index": 0, "delta": {"content": "a"}}]}\n\n'
                        )
                        wait_until((project.folder / "seen").exists)
                        last = (
                            b'{"choices": [{"index": 0, "delta": {"content": "b"}, "finish_reason": "stop"}]}'
                        )
                        connection.sendall(b"data: %b\n\ndata: [DONE]\n\n" % last)
                        connection.shutdown(socket.SHUT_WR)
                        connection.recv(65536)

        threading.Thread(target=serve, daemon=True).start()
        row = through(
            """
            import openai
            client, text = openai.OpenAI(base_url=ctx.base_url, api_key=ctx.api_key), ""
            for chunk in client.chat.completions.create(model=ctx.model, messages=[], stream=True):
                open("seen", "w").close()
                text += chunk.choices[0].delta.content
            return text
            """,
            base_url=f"http://127.0.0.1:{listener.getsockname()[1]}/v1",
        )
    assert row["output"] == "ab"


def test_the_real_key_never_reaches_a_command(project, provider):
    project.write(
        "app.py",
        """
        import openai, os
        reply = openai.OpenAI().chat.completions.create(
            model=os.environ["ONCEVAL_MODEL"], messages=[{"role": "user", "content": "[echo-key]"}]
        )
        print((reply.choices[0].message.content + os.environ["OPENAI_API_KEY"])[::-1])
        """,
    )
    provider.key = project.env["OPENAI_API_KEY"] = KEY
    project.eval(
        [{"input": "go"}],
        targets=[{"command": [sys.executable, "app.py"], **model(provider)}],
        graders=[{"regex": "."}],
    )
    project("run")
    seen = project.export()[0]["output"][::-1]
    assert "[secret]onceval-" in seen.replace(" ", "").replace(".", "")
    assert KEY not in seen
