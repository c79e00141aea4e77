"""The store's parts, opened together."""

from pathlib import Path

from appliance.agent.secrets import Secrets
from appliance.agent.store.database import Database
from appliance.agent.store.events import Events
from appliance.agent.store.history import History
from appliance.agent.store.spending import Spending
from appliance.agent.store.threads import Threads


class Store:
    def __init__(self, folder: Path | None, secrets: Secrets | None = None) -> None:
        """Whatever is stored has the secrets masked, and every reply is made from what is stored."""
        self.secrets = secrets or Secrets()
        self.db = Database(folder, self.secrets)
        self.events = Events(self.db)
        self.threads = Threads(self.db, self.events)
        self.history = History(self.db)
        self.spending = Spending(self.db)
