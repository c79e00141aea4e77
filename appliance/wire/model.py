"""What the model proxy can be asked."""

from appliance import paths
from appliance.config import Endpoint
from appliance.policy.spend import Question, Row
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message
from appliance.wire.hostd import Org

MODEL = Daemon("the model proxy", paths.MODEL_SOCKET)


class ListModelsUsed(Message):
    """For a label, or to tell whether a workspace is idle. A call counts if it was under way at any time since then."""

    org_id: str
    workspace_id: str
    since: float


class ModelsUsed(Message):
    models: list[str]
    """Sorted, each as PROVIDER/MODEL."""


class TryKey(Message):
    """From control, before it stores a key. Fails if the provider rejects it."""

    org: Org
    actor: str
    provider: Endpoint
    key: bytes


class KeyTried(Message):
    unchecked: str | None
    """Why the provider gave no verdict."""


class KeyChanged(Message):
    """From control. The proxy replies once it has let go of the old key."""

    org_id: str
    credential: str
    removed: bool


class ListPriceLists(Message):
    pass


class PriceLists(Message):
    names: list[str]


class ReportUsage(Message):
    org_id: str
    question: Question


class RestoreUsage(Message):
    """From control: the record's totals, one for each heading. The ledger gains what it lacks of them."""

    rows: list[Row]


class Restored(Message):
    calls: int


class UsageReport(Message):
    rows: list[dict[str, str | int | float]]
