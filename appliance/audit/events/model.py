"""The model proxy's events."""

from appliance.audit.events.base import Counted


class ModelFlood(Counted, kw_only=True, tag="model.flood"):
    pass


ModelEvent = ModelFlood
