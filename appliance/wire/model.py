"""What the model proxy can be asked."""

from appliance import paths
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message

MODEL = Daemon("the model proxy", paths.MODEL_SOCKET)


class ListModelsUsed(Message):
    """From the git broker, for a label. A call counts if it was under way at any time since then."""

    org_id: str
    workspace_id: str
    since: float


class ModelsUsed(Message):
    models: list[str]
    """Sorted, each as PROVIDER/MODEL."""
