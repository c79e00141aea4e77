"""Stand-ins for outside services.

Each module or package here has `HOSTS`, the names that it answers for, and `start(plan)`, which returns a function
that answers one request, given its `web.Handler`. That function reads the body and notes the request itself.
"""

import importlib
import pkgutil

MODULES = [importlib.import_module(found.name) for found in pkgutil.iter_modules(__path__, f"{__name__}.")]
HOSTS = {host for module in MODULES for host in module.HOSTS}


def start(plan):
    return {host: answer for module in MODULES for answer in [module.start(plan)] for host in module.HOSTS}
