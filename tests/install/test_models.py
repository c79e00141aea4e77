import pytest

from appliance.config import Endpoint, Price
from appliance.errors import Invalid
from appliance.install.configure import host_config
from appliance.install.inventory import load_inventory


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "inventory.yaml").write_text(content)
        return host_config(load_inventory(tmp_path / "inventory.yaml").settings, 0, {})

    return read


def test_endpoints_prices_and_lists_reach_the_daemons(read):
    config = read("""
        organisations:
          - name: acme
            policy:
              model: {allow: [Anthropic, gpt-5*, anthropic/claude-opus-5], provider_tools: [], budget_usd: 250.50}
            endpoints:
              local: HTTP://GPU.example.com:8000/
              router: {url: "https://router.example.com/api/v1/chat/completions", priced-as: OpenRouter}
        models:
          prices:
            local/Qwen/Qwen3-8B: {input: $0.10, output: .5, search: 10}
    """)
    [acme] = config.organisations
    assert list(acme.policy.values()) == ["*/gpt-5*,anthropic/*", "none", "250.5"]
    assert acme.endpoints == [
        Endpoint("local", "http://gpu.example.com:8000/v1"),
        Endpoint("router", "https://router.example.com/api/v1", "openrouter"),
    ]
    price = Price(per_million_tokens={"input": 0.1, "output": 0.5}, per_thousand_searches=10)
    assert config.model_prices == {"local/qwen/qwen3-8b": price}


@pytest.mark.parametrize(
    ("content", "says"),
    [
        ("models: {prices: {m: {input: 1}}}", "`output` is missing"),
        ("models: {prices: {m: {input: '1,5', output: 1}}}", "with a point for decimals"),
        ("models: {prices: {m: {input: -1, output: 1}}}", "not a price"),
        ("models: {prices: {m: {input: 1, ouput: 1}}}", "did you mean output"),
        ("organisations: [{name: a, endpoints: {openai: 'http://a.test'}}]", "openai is built in"),
        ("organisations: [{name: a, endpoints: {x: 'https://u:hunter2@a.test'}}]", "no login or query"),
        ("organisations: [{name: a, policy: {model.provider_tools: [serch]}}]", "did you mean search"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, content, says):
    with pytest.raises(Invalid, match=f"inventory.yaml:1: .*{says}") as refusal:
        read(content)
    assert "hunter2" not in str(refusal.value)
