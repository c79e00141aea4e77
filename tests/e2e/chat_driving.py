"""Using hosted chat through the front door, with the lab's model stand-in making the calls that a prompt lists."""

import json
from types import SimpleNamespace

from tests.e2e.driving import Workspace, eventually, fresh_name
from tests.e2e.web_driving import CONSOLE, Person

FULL_ACCESS = {"permission_posture": "full_access"}


def calls(*made):
    """A prompt. Each call is a tool's name and its input."""
    return f"lab:calls {json.dumps(made)}"


def bash(command, **more):
    return "bash", {"command": command, **more}


def write(path, content="text\n"):
    return "write", {"path": path, "content": content}


def chat_in(org, role="member"):
    """A new member's, in a new workspace. The organisation gets a key."""
    org.cli("credential set anthropic", stdin=b"sk-ant-LABSECRET-chat")
    email = f"{fresh_name('owner')}@{org.name}.test"
    person = Person.invited(org, email, role)
    workspace = Workspace(org, person.api("POST", "orgs/-/workspaces", {"name": fresh_name("ws")}))
    return Chat(person, workspace, email)


class Chat:
    """One workspace's Runtime API, as one caller."""

    def __init__(self, person, workspace, owner=None):
        self.person, self.workspace, self.owner = person, workspace, owner
        self.org, self.lab = workspace.org, workspace.lab
        self.base = f"orgs/{self.org.name}/workspaces/{workspace.name}/agent/v1"

    def by(self, person):
        return Chat(person, self.workspace, self.owner)

    def by_token(self, *scopes):
        made = self.person.api("POST", "tokens", {"name": fresh_name("token"), "scopes": list(scopes)})
        return self.by(Person(self.lab, made["token"]))

    def call(self, method, path, body=None):
        return self.person.call(method, f"{self.base}/{path}", body)

    def api(self, method, path, body=None):
        return self.person.api(method, f"{self.base}/{path}", body)

    def thread(self, **settings):
        return Thread(self, self.api("POST", "threads", {"allow_shell": True} | settings)["id"])

    def folder(self, files=None, script=":"):
        """A new folder in the workspace with these files in it, for a thread's `workspace`."""
        path = f"/home/dev/{fresh_name('folder')}"
        program = (
            "import json, pathlib, sys\n"
            "for name, text in json.load(sys.stdin).items():\n"
            "    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True); pathlib.Path(name).write_text(text)"
        )
        making = f'set -e; mkdir {path}; cd {path}; python3 -c "{program}"; {script}'
        self.workspace.run(making, stdin=json.dumps(files or {}).encode())
        return path


class Thread:
    def __init__(self, chat, thread_id):
        self.chat, self.id, self.path = chat, thread_id, f"threads/{thread_id}"

    def by(self, chat):
        return Thread(chat, self.id)

    def detail(self):
        return self.chat.api("GET", self.path)

    def start(self, prompt, **settings):
        return self.chat.api("POST", f"{self.path}/turns", {"prompt": prompt} | settings)["turn"]

    def events(self, since=0):
        """Connected at once. It ends when the stream does."""
        reply = self.chat.person.begin("GET", f"{CONSOLE}/v1/{self.chat.base}/{self.path}/events?since_seq={since}")
        assert reply.status == 200, reply.read()

        def parsed():
            with reply:
                yield from (json.loads(line[5:]) for line in reply if line.startswith(b"data:"))

        return parsed()

    def finish(self, turn, decide=None):
        """The ended `turn`, its `items`, those that are tool `calls`, and the `approvals` that it asked for.

        `decide` is given each approval, and returns the body of the answer, or None to leave it waiting.
        """
        items, approvals = [], []
        for event in self.events(turn["after_seq"]):
            name, payload = event["event"], event["payload"]
            if name in ("item.completed", "item.failed", "item.interrupted"):
                items.append(payload["item"])
            elif name == "approval.required":
                approvals.append(payload)
                assert decide, payload
                if answer := decide(payload):
                    self.chat.api("POST", f"approvals/{payload['id']}", answer)
            elif name == "turn.completed":
                made = [item | item["metadata"] for item in items if "tool" in item["metadata"]]
                return SimpleNamespace(turn=payload["turn"], items=items, calls=made, approvals=approvals)
        raise AssertionError("the stream ended before the turn did")

    def run(self, prompt, decide=None, **settings):
        return self.finish(self.start(prompt, **settings), decide)

    def outputs(self, *made, **settings):
        """What each call gave, under Full Access."""
        return [call["detail"] for call in self.run(calls(*made), **FULL_ACCESS | settings).calls]

    def approval(self):
        return eventually(lambda: self.detail()["pending_approvals"])[0]

    def busy(self, **settings):
        """A turn whose command is running, with a process that has left its session. Both are `sleep 4321`."""
        turn = self.start(calls(bash("setsid sleep 4321 & echo begun; sleep 4321")), **FULL_ACCESS | settings)
        return self.until_printed(turn, "begun")

    def until_printed(self, turn, text):
        for event in self.events(turn["after_seq"]):
            assert event["event"] != "turn.completed", event
            if text in event["payload"].get("delta", ""):
                return turn
        raise AssertionError("the stream ended before the turn did")


def sleepers(workspace):
    return workspace.run("pgrep -cxf 'sleep 4321' || true").stdout.strip()
