"""A real llama.cpp server in the outside world. Its model has random weights: what matters is how it speaks HTTP."""

import random
import struct
import subprocess
from contextlib import contextmanager

from tests.lab import addresses, conda

PORT = 8080
_WIDTH = 64
_TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_UINT32, _INT32, _FLOAT32, _STRING, _ARRAY = 4, 5, 6, 8, 9


def _text(text):
    return struct.pack("<Q", len(text)) + text.encode()


def _value(value):
    """Its type in a GGUF file, and its bytes."""
    if isinstance(value, list):
        kinds, parts = zip(*map(_value, value), strict=True)
        return _ARRAY, struct.pack("<IQ", _INT32 if kinds[0] == _UINT32 else kinds[0], len(value)) + b"".join(parts)
    if isinstance(value, str):
        return _STRING, _text(value)
    return (_UINT32, struct.pack("<I", value)) if isinstance(value, int) else (_FLOAT32, struct.pack("<f", value))


def _model(tokens=_TOKENS, weights_of=None):
    """`weights_of` gives a tensor's values from its name and its number of rows."""
    settings = {
        "general.architecture": "llama",
        "llama.context_length": 32768 if weights_of else 2048,
        "llama.embedding_length": _WIDTH,
        "llama.feed_forward_length": _WIDTH,
        "llama.block_count": 1,
        "llama.attention.head_count": 1,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.scores": [0.0] * len(tokens),
        "tokenizer.ggml.token_type": [2, 3, 3] + [6] * 256 + [1] * (len(tokens) - len(_TOKENS)),
    }
    square = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    tensors = dict.fromkeys(["token_embd", "output"], (_WIDTH, len(tokens)))
    tensors |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (_WIDTH, 1))
    tensors |= {f"blk.0.{name}": (_WIDTH, _WIDTH) for name in square}
    head, weights, draw = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(settings)), b"", random.Random(0)
    for key, (kind, content) in ((key, _value(value)) for key, value in settings.items()):
        head += _text(key) + struct.pack("<I", kind) + content
    for name, (columns, rows) in tensors.items():
        head += _text(f"{name}.weight") + struct.pack("<IQQIQ", 2, columns, rows, 0, len(weights))
        values = weights_of(name, rows) if weights_of else [draw.gauss(0, 0.1) for _ in range(columns * rows)]
        weights += struct.pack(f"<{columns * rows}f", *values)
    return head + bytes(-len(head) % 32) + weights


def bigram_model(follows, otherwise):
    """A model that says `follows[TOKEN]` after each of those tokens, and `otherwise` after any other."""
    tokens = list(dict.fromkeys([*_TOKENS, *follows, *follows.values(), otherwise]))
    said = [otherwise, *follows.values()]

    def weights_of(name, rows):
        values = [float("norm" in name)] * (rows * _WIDTH)
        if name == "token_embd":
            for row, token in enumerate(tokens):
                values[row * _WIDTH + (list(follows).index(token) + 1 if token in follows else 0)] = 1.0
        elif name == "output":
            for column, token in enumerate(said):
                values[tokens.index(token) * _WIDTH + column] = 10.0
        return values

    return _model(tokens, weights_of)


def program():
    return conda.layer("llama", ["llama.cpp=9222=cpu*"]) / "bin/llama-server"


@contextmanager
def server(lab, folder, key):
    (folder / "model.gguf").write_bytes(_model())
    options = ["--model", folder / "model.gguf", "--host", addresses.OUTSIDE, "--port", str(PORT), "--api-key", key]
    options += ["--chat-template", "chatml", "--grammar", "root ::= [a-z]{100}"]
    with subprocess.Popen(lab.outside_command(program(), *options)) as process:
        try:
            yield
        finally:
            process.kill()
