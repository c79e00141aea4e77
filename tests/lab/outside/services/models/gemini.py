import json

from tests.lab.outside.services.models.script import COMMAND

KEY_HEADER = "x-goog-api-key"


def error(status, message):
    return {"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}}


def rejection(_key):
    document = error(400, "API key not valid. Please pass a valid API key.")
    document["error"]["details"] = [{"reason": "API_KEY_INVALID"}]
    return 400, document


def _fitting(schema):
    """Gemini CLI first asks a small model, for JSON, which model to use."""
    kind = schema["type"].lower()
    if kind == "object":
        return {name: _fitting(each) for name, each in schema["properties"].items()}
    return schema["enum"][0] if "enum" in schema else "pong" if kind == "string" else 1


def generate(script):
    if schema := script.request.get("generationConfig", {}).get("responseJsonSchema"):
        parts = [{"text": json.dumps(_fitting(schema))}]
    elif script.calls("run_shell_command", "functionResponse"):
        parts = [{"functionCall": {"name": "run_shell_command", "args": {"command": COMMAND}}}]
    else:
        parts = [{"text": word} for word in script.words]
    usage = {
        "promptTokenCount": script.input,
        "cachedContentTokenCount": script.cached,
        "candidatesTokenCount": script.output - script.reasoning,
        "thoughtsTokenCount": script.reasoning,
        "totalTokenCount": script.input + script.output,
    }

    def reply(parts, usage, **more):
        return {"candidates": [{"content": {"role": "model", "parts": parts}, **more}], "usageMetadata": usage}

    if script.path.endswith(":generateContent"):
        return reply(parts, usage, finishReason="STOP")
    return [
        *((None, reply([part], {"promptTokenCount": script.input}), True) for part in parts),
        (None, reply([{"text": ""}], usage, finishReason="STOP"), False),
    ]


ROUTES = {
    r"POST /v1(beta)?/models/[\w.-]+:(generateContent|streamGenerateContent)": generate,
    r"POST /v1(beta)?/models/[\w.-]+:countTokens": lambda script: {"totalTokens": script.input},
    "GET /v1(beta)?/models": lambda _: {"models": [{"name": "models/gemini-2.5-flash"}]},
}
