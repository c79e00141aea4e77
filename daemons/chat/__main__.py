"""The hosted agent."""

from daemons.common.process import begin
from daemons.common.threads import stay_alive

if __name__ == "__main__":
    begin("chat")
    stay_alive()
