"""install.sh reads the inventory's proxy before it has a YAML reader. It must agree with the real one."""

import re
import subprocess
from pathlib import Path

import pytest

from appliance.install.host.downloads import proxy_variables
from appliance.install.inventory import load_inventory

CHECKOUT = Path(__file__).parents[2]
FUNCTION = re.search(r"^use_inventory_proxy\(\) \{.*?^\}", (CHECKOUT / "install.sh").read_text(), re.M | re.S)[0]


@pytest.mark.parametrize(
    "content",
    [
        (CHECKOUT / "inventory.example.yaml").read_text(),
        "network:\n  proxy: http://proxy.test:3128\n",
        "network:\n  no_proxy:\n  proxy: http://[2001:db8::1]:3128\n",
        "Network:\r\n  Proxy: 'HTTP://Proxy.test:3128/'  # ours\r\n  no-proxy: a.test\r\n",
        'network: {proxy: "proxy.test:3128", no_proxy: ["*.corp.test", b.test]}',
        "network: {no_proxy: a.test, proxy: proxy.test:3128}",
        'network:\n  no_proxy:\n    - "*.corp.test"\n    # - old.test\n    - b.test\n  proxy: 10.0.0.1:80\n',
        "organisations: [{name: a, credentials: {proxy: {file: inventory.yaml}}}]\nnetwork: {proxy: p:1}",
    ],
    ids=range(8),
)
def test_the_bootstrap_uses_the_proxy_that_the_installer_will(tmp_path, content):
    file = tmp_path / "inventory.yaml"
    file.write_text(content)
    script = f"{FUNCTION}\nuse_inventory_proxy; env | grep _proxy= || true"
    exported = subprocess.check_output(["sh", "-euc", script], env={"inventory": file}, text=True)
    network = load_inventory(file).settings.network
    assert dict(line.split("=") for line in exported.split()) == proxy_variables(network.proxy, network.no_proxy)
