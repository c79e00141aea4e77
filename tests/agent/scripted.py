"""A model provider on loopback that answers from a script, in Anthropic's format or in OpenAI's."""

import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

KEY = "sk-test-PLANTED-0123456789abcdef"
_ids = count()


@dataclass
class Step:
    """One answer. In a script, a string stands for a Step that says it, and a function is given the request's body."""

    text: str | list[str] = ()
    calls: list[tuple[str, dict | str]] = ()
    status: int = 200
    headers: dict = field(default_factory=dict)
    input_tokens: int = 100
    cached_tokens: int = 40
    stop: str | None = None
    cut: bool = False
    """The stream ends after the text, unfinished."""
    hold: threading.Event | None = None
    """The stream stalls after the text, until this is set."""
    thinking: str = ""
    """In Anthropic's format only."""


def call(tool, **arguments):
    return Step(calls=[(tool, arguments)])


def _halves(arguments):
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _anthropic(step, pieces):
    usage = {"input_tokens": step.input_tokens - step.cached_tokens, "cache_read_input_tokens": step.cached_tokens}
    yield {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}
    if step.thinking:
        yield {"type": "content_block_start", "index": 999, "content_block": {"type": "thinking", "thinking": ""}}
        yield {"type": "content_block_delta", "index": 999, "delta": {"thinking": step.thinking}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for piece in pieces:
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": piece}}
    yield None
    for index, (name, arguments) in enumerate(step.calls, 1):
        block = {"type": "tool_use", "id": f"toolu_{next(_ids)}", "name": name, "input": {}}
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for half in _halves(arguments):
            delta = {"type": "input_json_delta", "partial_json": half}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
    stop = {"length": "max_tokens", "refusal": "refusal"}.get(step.stop, "tool_use" if step.calls else "end_turn")
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}


def _openai(step, pieces):
    for piece in pieces:
        yield {"choices": [{"delta": {"content": piece}}]}
    yield None
    for index, (name, arguments) in enumerate(step.calls):
        start = {"index": index, "id": f"call_{next(_ids)}", "function": {"name": name}}
        for part in (start, *({"index": index, "function": {"arguments": half}} for half in _halves(arguments))):
            yield {"choices": [{"delta": {"tool_calls": [part]}}]}
    stop = {"length": "length", "refusal": "content_filter"}.get(step.stop, "tool_calls" if step.calls else "stop")
    yield {"choices": [{"delta": {}, "finish_reason": stop}]}
    cached = {"prompt_tokens_details": {"cached_tokens": step.cached_tokens}}
    yield {"choices": [], "usage": {"prompt_tokens": step.input_tokens, "completion_tokens": 10} | cached}


class Provider:
    def __init__(self):
        self.script, self.requests, self.headers, self.models = [], [], [], ["only-model"]
        self.otherwise = "Done."
        provider = self

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_GET(self):
                self.start(200, "application/json")
                self.wfile.write(json.dumps({"data": [{"id": name} for name in provider.models]}).encode())

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["content-length"])))
                provider.requests.append(body)
                provider.headers.append(self.headers)
                step = provider.script.pop(0) if provider.script else provider.otherwise
                step = step(body) if callable(step) else step
                step = Step(step) if isinstance(step, str) else step
                if step.status != 200:
                    self.start(step.status, "application/json", step.headers)
                    self.wfile.write(json.dumps({"error": {"message": step.text}}).encode())
                    return
                self.start(200, "text/event-stream")
                events = {"/v1/messages": _anthropic, "/v1/chat/completions": _openai}[self.path]
                for event in events(step, [step.text] if isinstance(step.text, str) else step.text):
                    if event:
                        self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
                    elif step.cut or (step.hold and not step.hold.wait(60)):
                        return

            def start(self, status, kind, headers=None):
                self.send_response(status)
                for name, value in {"content-type": kind, **(headers or {})}.items():
                    self.send_header(name, value)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # The agent hangs up when it is interrupted.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def says(self, *steps):
        self.script += steps

    def results(self):
        """The tools' results in the latest request."""
        messages = self.requests[-1]["messages"]
        blocks = [block for message in messages if isinstance(message["content"], list) for block in message["content"]]
        results = [block["content"] for block in blocks if block["type"] == "tool_result"]
        return results + [message["content"] for message in messages if message["role"] == "tool"]
