"""Confines the forked child, and hands its brokered calls to the parent."""

import _socket
import _thread
import os
import sys

from . import kernel
from .broker import Broker
from .calls import CALLS
from .guard import Guard
from .repositories import Repositories

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Handover:
    def __init__(self, plan: "dict[str, Any]") -> None:
        self._plan = plan
        self._guard = Guard(*plan["guard"])
        os.set_inheritable(plan["report"], False)
        self._parents, self._childs = _socket.socketpair()
        # The broker must be able to do no more than the command could have.
        kernel.drop_privileges()

    def confine(self) -> None:
        plan, version = self._plan, self._plan["version"]
        self._parents.close()
        kernel.restrict(version, plan["devices"], self._guard.writable + plan["scratch"], plan["shown"], plan["hidden"])
        listener = kernel.filter_calls(version, list(CALLS), plan["network"], plan["in_namespaces"])
        self._childs.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, listener.to_bytes(4, sys.byteorder))])
        os.close(listener)
        if not self._childs.recv(1):
            raise OSError("this system lets no process read its child's memory")

    def start_broker(self, child: int) -> None:
        self._childs.close()
        try:
            for _, _, listener in self._parents.recvmsg(1, _socket.CMSG_SPACE(4))[1]:
                os.close(os.open(f"/proc/{child}/mem", os.O_RDONLY))
                repositories = Repositories(self._guard, self._plan["made"], self._plan["report"])
                broker = Broker(
                    int.from_bytes(listener, sys.byteorder), self._guard, self._plan["scratch"], repositories
                )
                _thread.start_new_thread(broker.serve, ())
                self._parents.send(b".")
        except OSError:
            pass  # The child says so, and does not start.
        finally:
            self._parents.close()
