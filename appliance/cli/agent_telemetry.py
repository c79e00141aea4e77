"""`appliance agent telemetry`."""

import os

import click

from appliance.agent import config as configuration
from appliance.cli.common import say

NOTICE = """\
While it is on, each run of the agent ends with one batch that holds:
  - the version, the classes of system and processor, and which interface was used
  - how long it ran, in broad bands, and how it ended
  - counts of features used and of errors, and which built-in providers were called
  - a random id, which is replaced every 90 days
It never holds conversations, code, prompts, credentials, the times of turns, or the name of a file, repository, branch,
model or provider of your own. There is no built-in endpoint.

  appliance agent config set telemetry true           turns it on
  appliance agent config set telemetry_endpoint URL   says where batches go; with none they stay on this computer
  appliance agent config set telemetry false          turns it off for good, and erases the id and the batches"""


def state() -> str:
    home = configuration.home()
    config, variable = configuration.load(home), configuration.TELEMETRY_VARIABLE
    if not configuration.telemetry_is_on(config):
        overruled = config.telemetry is not False and variable in os.environ
        return f"Telemetry is off{f', because of {variable}' * overruled}."
    from appliance.agent.telemetry import delivery

    if url := delivery.checked_endpoint(config.telemetry_endpoint):
        return f"Telemetry is on, and goes to {url}"
    file = home / configuration.TELEMETRY_FOLDER / delivery.DRY_RUN_FILE
    return f"Telemetry is on, with no endpoint. Batches go to {file}"


@click.command()
def telemetry() -> None:
    """Show whether telemetry is on, and what it holds. This changes nothing."""
    say(f"{state()}\n\n{NOTICE}")
