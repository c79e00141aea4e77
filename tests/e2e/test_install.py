"""The installer on blank lab hosts. Molecule covers systemd and ssh; the quick tests here use neither.

An install takes minutes, so one host goes through an operator's whole story, and the tests read its diary.
"""

import json
import re
import signal
import subprocess
import time
from types import SimpleNamespace

import pytest

from tests.lab import Lab

pytestmark = pytest.mark.timeout(1200)

INSTALL_SECONDS = 240
INSTALL = "cd /root/appliance && ./install.sh"
INVENTORY = "organisations: [acme]\nstorage: {pool_size: 4G}\nworkspaces: {memory: 1G, disk: 1G}\n"
CONDA = "mirrors: {conda: 'https://conda.lab.test/conda-forge'}\n"
TOKEN = "MIRRORTOKEN"

PLANT_TOKENS = rf"""
sed -i 's|://|://user:{TOKEN}@|' /etc/pip.conf /root/.npmrc $(find /etc/apt/sources.list* -type f)
echo '//npm.lab.test/:_authToken={TOKEN}' >> /root/.npmrc
echo 'machine other.lab.test login user password {TOKEN}' > /etc/apt/auth.conf.d/other.conf
"""
# Everything but the installer's own environment, which install.sh makes before it can check anything.
SNAPSHOT = r"""
find /etc /opt /usr/local /root /tmp -type d -printf '%p %m %u\n' -o -printf '%p %m %u %s %T@\n'
find /var/lib/appliance /var/log/appliance /run/appliance -maxdepth 1 -printf '%p %m %u\n'
dpkg-query --show
pgrep --full '[d]aemons\.' || true
"""
BUILD_WHEEL = """
set -e
python3 -m venv /root/tools
/root/tools/bin/pip wheel --quiet --no-deps --wheel-dir /root/wheel /root/appliance
mv /root/appliance /root/elsewhere
/root/tools/bin/pip install --quiet "$(echo /root/wheel/*.whl)[host]"
"""
# As in a shell that sshd started, and through a sudo that drops its variables.
FROM_THE_WHEEL = (
    "cd / && SSH_CONNECTION='10.0.0.9 50000 10.0.0.5 2200' "
    """sh -c 'env -u SSH_CONNECTION SUDO_USER=ada /root/tools/bin/appliance install "$@"; exit $?' sh"""
)
CURL = "curl -sS --fail-with-body --resolve one.test:443:127.0.0.1"
FINGERPRINT = f"{CURL} -k https://one.test/v1/ca.crt | tee ca.crt | openssl x509 -noout -sha256 -fingerprint"
JOIN = f"{CURL} --cacert ca.crt --json @- https://one.test/v1/links/use"
FIRST_OPERATOR = {"email": "ada@one.test", "password": "correct-horse-lab"}


def install(lab, options="", command=INSTALL, check=True):
    return lab.run(f"{command} {options} 2>&1", check=check, timeout=600)


def compared(lab, options, **how):
    """An install, with the differences that it made to the host."""
    before = lab.run(SNAPSHOT).stdout.splitlines()
    result = install(lab, options, **how)
    result.differences = set(before) ^ set(lab.run(SNAPSHOT).stdout.splitlines())
    return result


def interrupt(lab, when):
    with lab.spawn(f"{INSTALL} -i /root/mine.yaml", stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        lab.run(f"until {when}; do sleep 0.1; done", timeout=300)
        run.send_signal(signal.SIGKILL)
    lab.reboot(clean=False)


def refuse_an_unready_host(lab):
    lab.put("/root/unready.yaml", "storage: {pool_size: 900T}\nharden: true\ntls: {certificate: /lost.pem}\n")
    lab.run("cp /etc/subuid /root/subuid; echo ada:1073741000:65536 >> /etc/subuid; useradd ada")
    # Only so that the bootstrap is behind us when the snapshot is taken.
    install(lab, "--domain not_a.domain!", check=False)
    with lab.spawn("exec python3 -m http.server --bind 127.0.0.1 --directory /srv 8443") as squatter:
        lab.run("until ss -Hltn sport = 8443 | grep -q .; do sleep 0.1; done")
        refusal = compared(lab, "-i /root/unready.yaml", command=f"export SUDO_USER=ada; {INSTALL}", check=False)
        squatter.kill()
    lab.run("cp /root/subuid /etc/subuid")
    return refusal


@pytest.fixture(scope="module")
def story():
    story = SimpleNamespace()
    with Lab(installed=False, systemd=False) as lab:
        lab.put("/root/mine.yaml", INVENTORY)
        lab.run(PLANT_TOKENS)
        began = time.monotonic()
        story.refusal = refuse_an_unready_host(lab)
        bootstrap_seconds = time.monotonic() - began
        story.blank_preview = compared(lab, "-i /root/mine.yaml --check")

        watch = "while sleep 0.2; do ps -eww -o args; done > /var/tmp/command-lines"
        with lab.spawn(watch) as watcher:
            began = time.monotonic()
            story.first = compared(lab, "-i /root/mine.yaml --domain one.test", command=f"umask 077; {INSTALL}")
            story.seconds = bootstrap_seconds + time.monotonic() - began
            watcher.kill()
        story.command_lines = lab.run("cat /var/tmp/command-lines").stdout
        story.config = json.loads(lab.run("cat /etc/appliance/config.json").stdout)
        story.workspace = lab.run(
            "appliance ws create demo >&2 && appliance ws exec demo -- "
            "sh -c 'pip install --quiet six && echo kept > ~/note && sudo id -u'"
        )
        story.fingerprint = lab.run(FINGERPRINT).stdout.strip().partition("=")[2]
        link = re.search(r"https://one\.test/join#(\S+)", story.first.stdout)
        story.operator = lab.run(JOIN, stdin=json.dumps(FIRST_OPERATOR | {"secret": link[1]})).stdout
        story.editor = lab.run("appliance ws exec demo -- /.appliance/start-editor /tmp/socket transfer", check=False)
        story.holders_of_the_token = lab.run(
            f"grep -rlsF --devices=skip {TOKEN} /etc /opt /var/log /var/cache/appliance /tmp "
            "/var/lib/appliance/{images,audit,control} /run/appliance-* || true"
        ).stdout.split()
        story.installed_preview = compared(lab, "--check")
        story.release = lab.run("readlink /opt/appliance/current").stdout

        lab.run("appliance uninstall")
        story.after_uninstall = leftovers(lab)
        lab.run(BUILD_WHEEL, timeout=300)
        story.reinstall = install(lab, "--domain two.localhost", command=FROM_THE_WHEEL)
        story.listeners = lab.run("ss -Hltn sport != 22 | awk '{print $4}'").stdout.split()
        story.release_from_wheel = lab.run("readlink /opt/appliance/current").stdout
        story.note = lab.run("appliance ws start demo >&2; appliance ws exec demo -- cat /home/dev/note").stdout
        story.record = lab.run("appliance audit verify", check=False)

        story.unconfirmed_purge = lab.run("appliance uninstall --purge", check=False)
        story.before_purge = leftovers(lab)
        lab.run("appliance uninstall --purge --yes")
        story.after_purge = leftovers(lab)
    return story


def leftovers(lab):
    probes = {
        "program": "ls -d /{opt,run}/appliance /usr/local/*bin/appliance* /etc/systemd/system/appliance*",
        "processes": "pgrep --full '[d]aemons\\.|[s]upervise|/[.]appliance/init'",
        "mounts": "grep -E ' /(run|var/lib)/appliance/' /proc/mounts",
        "rules": "{ iptables-legacy -S; ip6tables-legacy -S; } | grep APPLIANCE",
        "data": "ls -A /var/lib/appliance",
        "settings": "ls -d /etc/appliance /var/log/appliance",
        "users": "getent passwd | grep ^appliance; getent group | grep ^appliance",
    }
    return {name for name, probe in probes.items() if lab.run(probe, check=False).stdout}


def test_the_preflight_names_every_problem_and_changes_nothing(story):
    assert story.refusal.returncode == 1
    for words in (
        *("/etc/subuid gives ada", "lower storage.pool_size", "would lock you out: ada has no ssh key"),
        *("Port 8443 is held by python3 (process", "/lost.pem is not a file"),
    ):
        assert words in story.refusal.stdout
    assert "Traceback" not in story.refusal.stdout
    assert story.refusal.differences == set()


def test_a_preview_of_a_blank_host_changes_nothing(story):
    assert "would change  Build the default image" in story.blank_preview.stdout
    assert story.blank_preview.differences == set()
    assert any(line.startswith("/etc/appliance/config.json") for line in story.first.differences)


def test_one_command_leads_to_a_working_workspace_in_under_four_minutes(story):
    assert "appliance ws create demo" in story.first.stdout
    assert story.workspace.stdout == "0\n"
    assert story.seconds < INSTALL_SECONDS


def test_the_last_words_lead_to_the_console_its_ca_and_the_first_operator(story):
    assert "The console is at https://one.test\n" in story.first.stdout
    assert re.fullmatch(r"[0-9A-F:]{95}", story.fingerprint) and f"  {story.fingerprint}\n" in story.first.stdout
    assert "ada@one.test" in story.operator
    assert "/join#" not in story.reinstall.stdout


def test_a_new_domain_moves_the_door_and_has_a_ca_of_its_own(story):
    assert "  ssh -L 8443:127.0.0.1:8443 -p 2200 ada@10.0.0.5\n" in story.reinstall.stdout
    assert story.listeners == ["127.0.0.1:8443"]
    assert "fingerprint" in story.reinstall.stdout and story.fingerprint not in story.reinstall.stdout


def test_a_host_that_cannot_reach_conda_forge_installs_without_the_editor_and_says_so(story):
    assert "VS Code in the browser is left out: conda-forge could not be used" in story.first.stdout
    assert "changed  Fetch the console's terminal" in story.first.stdout
    assert story.editor.returncode == 1
    assert "VS Code is not installed on this appliance" in story.editor.stderr


def test_read_only_kernel_settings_are_said_to_be_so(story):
    limit = int(subprocess.check_output(["cat", "/proc/sys/fs/inotify/max_user_instances"]))
    assert ("max_user_instances is read-only here" in story.first.stdout) == (limit < 8192)


def test_presets_hold_the_hosts_mirrors_and_what_they_link_to(story):
    presets = {name: story.config["presets"][name] for name in ("apt", "npm", "pypi")}
    assert presets == {"apt": ["apt.lab.test"], "npm": ["npm.lab.test"], "pypi": ["files.lab.test", "pypi.lab.test"]}
    assert story.config["network"]["private_hosts"] == sorted(host for hosts in presets.values() for host in hosts)


def test_a_mirrors_token_stays_in_the_hosts_own_files(story):
    assert "/etc/pip.conf" in story.holders_of_the_token
    assert [file for file in story.holders_of_the_token if not file.startswith(("/etc/apt/", "/etc/pip."))] == []
    assert "mmdebstrap" in story.command_lines
    assert TOKEN not in story.command_lines + story.first.stdout


def test_with_no_options_an_installed_host_keeps_its_settings(story):
    assert story.config["domain"] == "one.test"
    assert "Nothing would change" in story.installed_preview.stdout
    assert story.installed_preview.differences == set()


def test_uninstall_keeps_the_data_and_the_next_install_finds_it(story):
    assert story.after_uninstall == {"data", "settings", "users"}
    assert "ok  Build the default image" in story.reinstall.stdout
    assert (story.note, story.record.returncode) == ("kept\n", 0)


def test_a_wheel_installs_the_same_release_outside_the_checkout(story):
    assert story.release_from_wheel == story.release


def test_purge_asks_first_and_then_leaves_nothing(story):
    assert story.unconfirmed_purge.returncode == 1
    assert "--yes" in story.unconfirmed_purge.stderr
    assert story.before_purge == {"program", "processes", "mounts", "rules", "data", "settings", "users"}
    assert story.after_purge == set()


@pytest.mark.long
def test_an_install_killed_at_any_stage_can_be_run_again():
    with Lab(installed=False) as lab:
        lab.put("/root/mine.yaml", INVENTORY)
        interrupt(lab, "ls /var/cache/appliance/*/bin/pip")
        interrupt(lab, "grep -q 'unpacked gcc' /var/log/dpkg.log")
        interrupt(lab, "ls /opt/appliance/releases/*/bin/ansible")
        assert lab.run("ls -A /var/lib/appliance/images").stdout.startswith(".building-")
        interrupt(lab, "test -e /etc/appliance/config.json")
        install(lab, "-i /root/mine.yaml")
        assert lab.run("appliance ws create demo >&2 && appliance ws exec demo -- whoami").stdout == "dev\n"
        assert ".building-" not in lab.run("ls -A /var/lib/appliance/images").stdout
        assert "Nothing changed" in install(lab, "-i /root/mine.yaml").stdout


@pytest.mark.long
def test_a_base_install_from_git_brings_its_own_ansible():
    with Lab(installed=False) as lab:
        lab.put("/root/mine.yaml", INVENTORY)
        lab.run(
            """
            set -e
            apt-get update -qq && apt-get install -qq git python3-venv
            cd /root/appliance && git init -q && git add .
            git -c user.name=a -c user.email=a@b commit -qm all
            python3 -m venv /root/tools && /root/tools/bin/pip install --quiet git+file:///root/appliance
            rm -rf /root/appliance
            """,
            timeout=300,
        )
        install(lab, "-i /root/mine.yaml", command="cd / && /root/tools/bin/appliance install")
        assert lab.run("appliance ws create demo >&2 && appliance ws exec demo -- whoami").stdout == "dev\n"
        lab.run("appliance uninstall --purge --yes")
        assert leftovers(lab) == set()


@pytest.mark.long
def test_a_company_proxy_carries_every_download():
    with Lab(installed=False) as lab:
        lab.run(
            """
            set -e
            apt-get update -qq && apt-get install -qq squid iptables
            iptables-legacy -A OUTPUT ! -o lo -p tcp -m multiport --dports 80,443 \
                -m owner ! --uid-owner proxy -j REJECT
            """,
            timeout=300,
        )
        assert lab.run("curl -sS https://pypi.lab.test/simple/six/", check=False).returncode != 0
        lab.put("/root/mine.yaml", INVENTORY + CONDA + 'network:\n  proxy: "http://127.0.0.1:3128"  # squid\n')
        install(lab, "-i /root/mine.yaml")
        config = json.loads(lab.run("cat /etc/appliance/config.json").stdout)
        assert config["presets"]["pypi"] == ["files.lab.test", "pypi.lab.test"]
        lab.run("test -e /opt/appliance/tools/editor/bin/node -a -e /opt/appliance/assets/xterm/xterm.js")
        lab.run("appliance ws create demo && appliance ws exec demo -- pip install six")


def reaches(lab, port):
    dial = lab.outside_command("socat", "/dev/null", f"TCP:{lab.host_address}:{port},connect-timeout=2")
    return subprocess.run(dial, capture_output=True).returncode == 0


@pytest.mark.long
def test_harden_and_ufw_live_side_by_side_and_harden_can_be_taken_back():
    with Lab() as lab:
        lab.run("apt-get update -qq && apt-get install -qq ufw", timeout=300)
        lab.run("ufw allow 22,80,443/tcp && ufw allow 8080/tcp && ufw --force enable")
        lab.run("systemd-run --quiet python3 -m http.server --directory /srv 8080")
        rules_of_ufw = lab.run("iptables-nft -S").stdout
        lab.run("appliance egress allow unlisted.test --org acme && appliance ws create demo --org acme")
        fetch = "appliance ws exec demo --org acme -- curl -fsS https://unlisted.test/hello"

        lab.run("(cat /root/inventory.yaml; echo 'harden: on') > /root/hardened.yaml")
        assert "would change  Deny inbound" in install(lab, "-i /root/hardened.yaml --check").stdout
        assert reaches(lab, 8080)
        install(lab, "-i /root/hardened.yaml")
        assert [reaches(lab, port) for port in (22, 80, 443, 8080)] == [True, True, True, False]
        # What was allowed by hand has also outlived the rerun.
        assert lab.run(fetch).stdout.strip() == "hello"

        install(lab, "-i /root/inventory.yaml")
        assert reaches(lab, 8080)
        assert lab.run("ls /etc/ssh/sshd_config.d | grep appliance", check=False).stdout == ""
        assert lab.run("iptables-nft -S").stdout == rules_of_ufw
        lab.run("ufw reload")
        assert lab.run(fetch).stdout.strip() == "hello"


@pytest.mark.long
def test_clients_with_no_mirror_are_asked_for_their_defaults_and_the_old_image_stays():
    with Lab() as lab:
        install(lab, "-i /root/inventory.yaml")
        lab.run("appliance ws create old --org acme && rm /etc/pip.conf /etc/npmrc /root/.npmrc")
        output = install(lab, "-i /root/inventory.yaml").stdout
        presets = json.loads(lab.run("cat /etc/appliance/config.json").stdout)["presets"]
        lab.run("appliance ws create new --org acme")
        default = lab.run("appliance ws exec new --org acme -- npm config get registry")
        assert presets["npm"] == [default.stdout.split("/")[2]]
        assert len(presets["pypi"]) == 2
        assert not any(host.endswith(".test") for host in presets["npm"] + presets["pypi"])
        # The lab's resolver knows none of them.
        assert "did not say where its files are" in output
        assert "npm.lab.test" in lab.run("appliance ws exec old --org acme -- cat /etc/npmrc").stdout
