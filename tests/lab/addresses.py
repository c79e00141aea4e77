"""The lab's names and addresses. They exist only inside its namespaces, so every lab uses the same ones."""

OUTSIDE = "10.77.0.1"
# The link lies outside the inventory's private destinations, so the host itself is not one of them.
ROUTER = "10.77.1.1"
HOST = "10.77.1.2"
LINK_PREFIX = 24

HOSTNAME = "lab-host"
APPLIANCE_DOMAIN = "appliance.test"
SITES = ("allowed.test", "unlisted.test")
APT = "apt.lab.test"
CONDA = "conda.lab.test"
NPM = "npm.lab.test"
PYPI = "pypi.lab.test"
PYPI_FILES = "files.lab.test"
REGISTRIES = (APT, CONDA, NPM, PYPI, PYPI_FILES)

ECHO_PORT = 7007


def is_within(name, *domains):
    return any(name == domain or name.endswith(f".{domain}") for domain in domains)
