"""The record on a full disk, as it ages, and on its way to collectors."""

import json
from pathlib import Path

from tests.e2e.driving import Org, eventually, supervise
from tests.e2e.record_driving import append_large_events, configured, install_rsyslog
from tests.lab import authority

RSYSLOG = """
global(
    defaultNetstreamDriver="gtls" defaultNetstreamDriverCAFile="/usr/local/share/ca-certificates/lab-ca.crt"
    defaultNetstreamDriverCertFile="/root/collector.pem" defaultNetstreamDriverKeyFile="/root/collector.pem"
)
module(load="imtcp" streamDriver.mode="1" streamDriver.authMode="anon")
input(type="imtcp" port="6514")
template(name="parsed" type="string" string="%protocol-version% %app-name% %procid% %msgid% %msg%\\n")
action(type="omfile" file="/root/collected" template="parsed")
"""
START_RSYSLOG = "systemd-run --collect --unit collector rsyslogd -n -iNONE -f /root/collector.conf"


def test_a_full_disk_is_met_from_the_reserve_then_refuses_all_but_the_operator_and_recovers(lab, org, workspace):
    folder, other = f"/var/lib/appliance/audit/{org.id}", Org(lab)
    swap = f"mkdir -p /tmp/disk; mount -t tmpfs -o size=1G,mode=700 tmpfs /tmp/disk; cp -a {folder}/. /tmp/disk"
    supervise(lab, "stop", "audit")
    lab.run(f"{swap}; mount --bind /tmp/disk {folder}; umount /tmp/disk")
    supervise(lab, "start", "audit")
    try:
        org.cli("egress allow a.test")
        lab.run(f"mount -o remount,size=70M {folder}; cat /dev/zero >{folder}/filler 2>&1 || true")
        assert workspace.fetch("https://allowed.test/hello") == "hello\n"

        assert "has used up its reserve" in append_large_events(org, 70)
        assert "the record's disk is full" in workspace.run("curl -s http://allowed.test/hello").stdout
        assert "make room" in lab.run("appliance status", check=False).stdout
        other.cli("egress allow a.test")
        org.cli("egress allow b.test")

        lab.run(f"rm {folder}/filler; mount -o remount,size=1G {folder}")
        eventually(lambda: workspace.run("curl -s http://allowed.test/hello").stdout == "hello\n")
        org.cli("audit verify")
    finally:
        supervise(lab, "stop", "upkeep audit")
        lab.run(f"rm -f {folder}/filler; cp -a {folder} /tmp/chain; umount -l {folder}; rm -r {folder}")
        lab.run(f"mv /tmp/chain {folder}")
        supervise(lab, "start", "audit upkeep")
        other.remove()


def test_retention_drops_old_segments_says_so_and_what_remains_verifies(lab, org):
    org.cli("audit checkpoint")
    lab.run(f"touch -d '40 days ago' /var/lib/appliance/audit/{org.id}/*.jsonl")
    with configured(lab, ["audit", "upkeep"], {"retention_days": 32}):
        eventually(lambda: org.json("audit verify")[0]["dropped"])
    (dropped,) = org.events()
    assert (dropped["type"], dropped["through"], dropped["source"]) == ("audit.retention", 3, "audit")
    assert "ok, 1 lines, 1 of them signed; retention dropped the 3 before them" in org.cli("audit verify").stdout
    assert "retention has dropped" in org.cli("usage --from-record --since 50d", check=False).stderr
    assert "No model calls" in org.cli("usage --from-record").stdout
    assert "retention has dropped" in org.cli("egress suggest --since 50d").stderr


def test_events_and_checkpoints_reach_rsyslog_across_outages(lab, org, tmp_path):
    def collected():
        rows = [line.split(" ", 4) for line in lab.run(f"grep -a {org.id} /root/collected || true").stdout.splitlines()]
        assert all(
            row[:4] == ["1", "appliance", org.id, json.loads(row[4])["type"]] for row in rows if row[2] == org.id
        )
        return list(dict.fromkeys(row[4] for row in rows if row[2] == org.id))

    def collectors():
        return {each["name"]: each for each in json.loads(lab.run("appliance audit forward list --json").stdout)}

    install_rsyslog(lab)
    authority.issue(Path(lab.plan.authority), "appliance.test", tmp_path / "collector.pem")
    lab.put("/root/collector.pem", (tmp_path / "collector.pem").read_text())
    lab.put("/root/collector.conf", RSYSLOG)
    lab.run(START_RSYSLOG)
    lab.run("echo 'Bearer dummy' | appliance audit forward secret hook")
    forward = {"siem": "tls://appliance.test:6514", "hook": "https://allowed.test/echo"}
    try:
        with configured(lab, ["archive", "forward"], {"forward": forward}, [f"{lab.host_address}/32"]):
            eventually(collected, 60)
            # It takes what follows into its socket's buffer, and dies with that unread.
            lab.run("systemctl kill --signal STOP collector")
            org.cli("egress allow during.test")
            lab.run("sleep 1; systemctl kill --signal KILL collector; pkill -KILL -u appliance-forward")
            org.cli("credential set key", stdin=b"value")
            assert "wait for the collector siem" in eventually(
                lambda: collectors()["siem"]["problem"] and lab.run("appliance status").stdout, 30
            )
            lab.run(START_RSYSLOG)
            note = org.cli("audit checkpoint").stdout
            eventually(lambda: any(json.loads(line).get("note") == note for line in collected()), 60)
            eventually(lambda: all(each["delivered"] and not each["problem"] for each in collectors().values()), 60)
    finally:
        lab.run("systemctl stop collector; appliance audit forward secret hook --remove", check=False)

    events = [line for line in collected() if not line.startswith('{"type":"checkpoint"')]
    lab.put("/root/copy", "".join(f"{line}\n" for line in events))
    lab.put("/root/copy.checkpoint", note)
    assert "ok, 5 lines, 5 of them signed" in lab.run("appliance audit verify /root/copy").stdout
    posts = [seen for seen in lab.seen() if seen.get("headers", {}).get("content-type") == "application/x-ndjson"]
    assert {post["headers"]["authorization"] for post in posts} == {"Bearer dummy"}
