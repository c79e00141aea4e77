"""The agent's process. Status 0 tells whatever started it not to start it again."""

import asyncio
import logging
import os
import signal
import sys
from logging.handlers import RotatingFileHandler
from pathlib import Path

from appliance.enrol.agent import Agent
from appliance.enrol.home import Enrolment, Home
from appliance.enrol.spool import InUse, Spool

LOG_BYTES = 1 << 18
OPEN_FILES = 8192

log = logging.getLogger(__name__)


async def serve(home: Home, spool: Spool) -> None:
    try:
        home.use_network()
        agent = Agent(home, spool)
        if sys.platform != "win32":
            import resource

            _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, OPEN_FILES) if most > 0 else OPEN_FILES, most))
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, agent.stopping.set)
        await agent.run()
    except Exception as error:
        log.exception("the agent failed")
        log.error("%s", error)
        os._exit(1)
    # An orderly exit would wait for every thread that is still dialling.
    os._exit(0)


def main(folder: str) -> None:
    home = Home(Path(folder))
    if not home.read(Enrolment):
        return
    os.umask(0o077)
    try:
        spool = Spool(home.spool)
    except InUse:
        return
    handler = RotatingFileHandler(home.log, maxBytes=LOG_BYTES, backupCount=1, encoding="utf-8")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s", handlers=[handler])
    asyncio.run(serve(home, spool))


if __name__ == "__main__":
    main(sys.argv[1])
