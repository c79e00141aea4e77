import re
import time
from pathlib import Path

import msgspec
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import GIB, MIB, PinnedMember
from appliance.errors import Invalid, Unavailable
from appliance.install.inventory import load_inventory, remembered_inventory
from appliance.install.settings import CredentialFile, Inventory, Settings
from appliance.install.values import parse_policy_value
from appliance.policy.settings import Setting

EXAMPLE = Path(__file__).parents[2] / "inventory.example.yaml"
SAMPLE = """\
hosts: [ops@one.example.com:2222]
domain: dev.example.com
organisations:
  - name: acme
    policy: {egress.mode: deny}
    allow: ["*.example.com", db.example.com:5432]
    members:
      - {email: ada@example.com, role: admin}
network:
  resolvers: [10.0.0.53]
storage:
  pool_size: 12G
harden: true
"""


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    file = tmp_path_factory.mktemp("inventory") / "inventory.yaml"

    def read(content):
        file.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_inventory(file)

    read.folder = file.parent
    return read


def test_the_sample_is_read_in_full(read):
    inventory = read(SAMPLE)
    [acme] = inventory.settings.organisations
    assert inventory.hosts == ["ops@one.example.com:2222"]
    assert (acme.name, acme.policy) == ("acme", {"egress.mode": "deny"})
    assert acme.allow == ["*.example.com", "db.example.com:5432"]
    assert acme.members == [PinnedMember("ada@example.com", "admin")]
    assert (inventory.settings.pool_bytes, inventory.settings.harden) == (12 * GIB, True)


@pytest.mark.parametrize("content", ["{}", "# nothing\n", "---\n", "network:\nharden:\n", EXAMPLE.read_text()])
def test_an_inventory_that_states_nothing_and_the_example_give_the_defaults(read, content):
    assert read(content) == Inventory()


def test_the_examples_in_the_example_are_valid(read, certificate):
    (read.folder / "secrets").mkdir(exist_ok=True)
    (read.folder / "secrets/anthropic.key").write_text("secret")
    (read.folder / "company-ca.pem").write_text(certificate)
    stated = re.sub(r"^( +)# ( *(?:- |[a-z_.]+:))", r"\1\2", EXAMPLE.read_text(), flags=re.MULTILINE)
    assert read(re.sub(r"  acme:\n(    .*\n)+", "", stated)).settings.tls.key.endswith("privkey.pem")
    inventory = read(re.sub(r"  (certificate|key): /.*\n", "", stated))
    defaults = msgspec.structs.asdict(Settings())
    same = {name for name, value in msgspec.structs.asdict(inventory.settings).items() if value == defaults[name]}
    assert same == {"domain", "limits", "package_cache_bytes", "default_presets", "harden"}
    assert inventory.credentials == [CredentialFile("default", "anthropic", str(read.folder / "secrets/anthropic.key"))]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + SAMPLE,
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.encode("utf-16"),
        SAMPLE.upper().replace("OPS", "ops"),
        SAMPLE.replace("true", "Yes"),
        SAMPLE.replace("true", '"on"'),
        SAMPLE.replace("12G", "12 GiB"),
        SAMPLE.replace("12G", "12288mb"),
        SAMPLE.replace("pool_size", "pool-size"),
        SAMPLE.replace("[10.0.0.53]", "10.0.0.53"),
        SAMPLE.replace("{egress.mode: deny}", "{egress: {mode: deny}}"),
        SAMPLE.replace("{egress.mode: deny}", "{<<: {egress.mode: observe}, egress.mode: deny}"),
        SAMPLE.replace("dev.example.com", "dev.example.com."),
    ],
)
def test_other_spellings_mean_the_same(read, content):
    assert read(content) == read(SAMPLE)


@pytest.mark.parametrize("word", ["off", "no", "No", "FALSE"])
def test_every_word_for_off(read, word):
    assert read(f"harden: {word}").settings.harden is False
    assert parse_policy_value(Setting("gate", ("false", "true"), "false"), word) == "false"
    assert parse_policy_value(Setting("docker", ("rootless", "off"), "off"), word) == "off"


def test_yamls_guesses_do_not_rename_an_organisation(read):
    organisations = read("organisations: [no, 007, {name: 1e3}]").settings.organisations
    assert [each.name for each in organisations] == ["no", "007", "1e3"]


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("domain: a.test\norganizations: []", 2, "did you mean organisations?"),
        ("workspaces:\n  cpus: 1\n  memroy: 1G", 3, "did you mean memory?"),
        ("organisations:\n- name: a\n  policy:\n    egress.mod: deny", 4, "did you mean egress.mode?"),
        ("organisations:\n- name: a\n  policy:\n    egress.mode: denny", 4, "did you mean deny?"),
        ("organisations:\n- name: a\n  members:\n  - {email: a@b.test, role: admn}", 4, "did you mean admin?"),
        ("organisations:\n- name: a\n- name: A", 3, "listed twice"),
        ("organisations:\n- allow: [a.test]", 2, "`name` is missing"),
        ("organisations:\n- name: a\n  allow:\n  - *.example.com", 4, "in quotes"),
        ("organisations:\n- name: a\n  allow:\n  - a.test\n  - '*.com'", 5, "public suffix"),
        ("egress:\n  default_presets: [npm, pipy]", 2, "did you mean pypi?"),
        ("harden: ture", 1, "did you mean true?"),
        ("harden: true\nHarden: false", 2, "given twice"),
        ("harden:true", 1, "space after each colon"),
        ("storage:\n\tpool_size: 4G", 2, "not tabs"),
        ("domain: a.test\nharden:\xa0true", 2, "no-break spaces"),
        ("storage: {pool_size: 100}", 1, "a number and a unit"),
        ("storage:\n  pool_size: 4,5G", 2, "a number and a unit"),
        ("storage: {pool_size: 3G}", 1, "from 4G"),
        ("workspaces: {disk: 511M}", 1, "from 512M"),
        ("workspaces: {cpus: .nan}", 1, "number of cores"),
        ("workspaces: {processes: -1}", 1, "whole number"),
        ("network: {resolvers: [dns.example.com]}", 1, "resolver's address"),
        ("network: {resolvers: [10.0.53]}", 1, "resolver's address"),
        ("network: {private_destinations: [10.1.2.3/8]}", 1, "write 10.0.0.0/8"),
        ("network: {proxy: 'https://proxy.test:1'}", 1, "http://HOST:PORT"),
        ("network: {extra_cas: [nowhere.pem]}", 1, "No such file"),
        ("network: {extra_cas: [inventory.yaml]}", 1, "no valid PEM certificate"),
        ("hosts: [-oProxyCommand=x]", 1, "not a valid host"),
        ("hosts: []", 1, "the list is empty"),
        ("domain: https://a.test/", 1, "no scheme"),
        ("domain: [a.test]", 1, "expected one value"),
    ],
)
def test_a_mistake_is_named_with_its_line_and_mend(read, content, line, words):
    with pytest.raises(Invalid) as error:
        read(content)
    assert f"inventory.yaml:{line}: " in str(error.value)
    assert words in str(error.value)


def test_the_smallest_sizes_are_allowed(read):
    settings = read("storage: {pool_size: 4G}\nworkspaces: {disk: 0.5G, io: 1MB/s, cpus: .5}").settings
    assert (settings.pool_bytes, settings.limits.disk_bytes) == (4 * GIB, 512 * MIB)
    assert (settings.limits.io_bytes_per_second, settings.limits.cpus) == (MIB, 0.5)


@pytest.mark.parametrize(
    "content",
    [
        "network: {proxy: 'http://user:hunter2@proxy.test:3128'}",
        "mirrors: {pip: 'https://user:hunter2@mirror.test/simple'}",
        "mirrors: {npm: 'https://mirror.test/?token=hunter2'}",
        "hosts: ['root:hunter2@host.test']",
        "organisations: [{name: a, credentials: {openai: hunter2}}]",
        "organisations: [{name: a, credentials: {openai: {file: hunter2}}}]",
        "organisations: [{name: a, credentials: {openai: 'hunter2}]",
    ],
)
def test_a_secret_in_the_inventory_is_refused_and_not_repeated(read, content):
    with pytest.raises(Invalid, match=r"inventory\.yaml:1") as error:
        read(content)
    assert "hunter2" not in str(error.value)


def test_only_the_certificate_is_taken_from_a_file_that_also_holds_its_key(read, certificate):
    key = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
    (read.folder / "both.pem").write_bytes((key + certificate).replace("\n", "\r\n").encode())
    assert read("network: {extra_cas: both.pem}").settings.extra_cas == [certificate]


ALIAS_BOMB = "organisations:\n- {name: a, allow: &x [" + "a.test," * 5000 + "]}\n"
ALIAS_BOMB += "".join(f"- {{name: o{number}, allow: *x}}\n" for number in range(2000))


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("#" * MIB, "larger than 256 KiB"),
        ("hosts: " + "[" * 100_000, "nested too deeply"),
        ("organisations: [{name: a, policy: &x {a: *x}}]", "refers to itself"),
        (ALIAS_BOMB, "more than 50000 values"),
        (b"domain: caf\xe9.test", "save it as UTF-8"),
        ("\n", "is empty"),
    ],
    ids=["huge", "deep", "circular", "aliases", "latin-1", "empty"],
)
def test_an_unusable_file_is_refused_quickly(read, content, words):
    began = time.process_time()
    with pytest.raises(Invalid, match=words):
        read(content)
    assert time.process_time() - began < 5


KEYS = st.sampled_from(sorted(set(re.findall(r"([a-z_]+):", EXAMPLE.read_text()))))
SCALARS = st.none() | st.booleans() | st.floats() | st.text(max_size=12) | st.sampled_from(SAMPLE.split())
TREES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner, max_size=2))
DAMAGED = st.tuples(st.integers(0, len(SAMPLE)), st.integers(0, 9), st.text(max_size=4)).map(
    lambda edit: SAMPLE[: edit[0]] + edit[2] + SAMPLE[edit[0] + edit[1] :]
)


@given(st.dictionaries(KEYS, TREES, max_size=2).map(yaml.safe_dump) | DAMAGED | st.binary())
def test_any_file_is_read_or_refused_by_name(read, content):
    try:
        settings = read(content).settings
    except Invalid as error:
        assert "inventory.yaml" in str(error)
    else:
        assert msgspec.json.decode(msgspec.json.encode(settings), type=Settings) == settings


def test_with_no_inventory_the_last_settings_are_kept(read, tmp_path):
    file = tmp_path / "settings.json"
    assert remembered_inventory(file) == Inventory()
    file.write_bytes(msgspec.json.encode(read(SAMPLE).settings))
    assert remembered_inventory(file) == Inventory(settings=read(SAMPLE).settings)
    file.write_text("{")
    with pytest.raises(Unavailable, match="name an inventory"):
        remembered_inventory(file)
