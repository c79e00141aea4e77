"""What control's services work with."""

import threading
from collections.abc import Callable
from typing import Any

from appliance.config import HostConfig
from appliance.wire import chat, hostd
from appliance.wire.audit import Append
from daemons.control.directory import Directory
from daemons.control.git.policy import GitPolicies
from daemons.control.identity.accounts import Accounts
from daemons.control.journal import Journal
from daemons.control.model.policy import ModelPolicies
from daemons.control.packages.policy import PackagePolicies
from daemons.control.policies import Policies
from daemons.control.publisher import Publisher
from daemons.control.store import Store


class Context:
    def __init__(
        self,
        config: HostConfig,
        store: Store,
        ask_hostd: Callable[..., Any],
        ask_audit: Callable[[Append], dict[str, str]],
    ) -> None:
        self.config = config
        self.store = store
        self.ask_hostd = ask_hostd
        self.ask_chat: Callable[..., Any] = chat.CHAT.ask
        self.directory = Directory(store)
        self.accounts = Accounts(store, self.directory)
        self.journal = Journal(store, ask_audit)
        self.policies = Policies(store, self.directory, config)
        self.git = GitPolicies(self.policies)
        self.models = ModelPolicies(self.policies)
        self.packages = PackagePolicies(self.policies)
        self.policies.brokers = {"git": self.git, "model": self.models, "packages": self.packages}
        self.publisher = Publisher(
            store, self.directory, self.policies, lambda name: self.tell_hostd(hostd.KillDaemon(name))
        )
        self.granting = threading.RLock()
        """Held from checking to committing by changes that wait for the record. The others never take it."""

    def tell_hostd(self, verb: hostd.Verb) -> bool:
        """Return whether that changed anything."""
        return bool(self.ask_hostd(verb, hostd.Done).changed)

    def survey(self, patience: float = hostd.RESTART_SECONDS) -> hostd.Surveyed:
        surveyed: hostd.Surveyed = self.ask_hostd(hostd.Survey(), hostd.Surveyed, timeout=10, patience=patience)
        return surveyed

    def take_effect(self) -> None:
        self.publisher.enforce()
        self.journal.settle()
