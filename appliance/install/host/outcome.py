"""How a step answers the role that ran it: JSON on standard output, or a cause on standard error."""

import json
import os
import sys
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from appliance.errors import ApplianceError


@dataclass
class Outcome:
    changed: bool
    notes: list[str] = field(default_factory=list)
    facts: dict[str, object] = field(default_factory=dict)


def report(step: Callable[[], Outcome]) -> None:
    # Daemons must be able to read what is installed, whatever the operator's umask.
    os.umask(0o022)
    try:
        print(json.dumps(asdict(step())))
    except (ApplianceError, OSError) as error:
        sys.exit(str(error))
