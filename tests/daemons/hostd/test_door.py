import shutil
import time
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from appliance import certificates, paths
from appliance.config import Acme, HostConfig, OwnCertificate
from appliance.config import Door as DoorConfig
from appliance.errors import Unavailable
from daemons.hostd import acme
from daemons.hostd.authority import Authority, load_ca
from daemons.hostd.authority import issue as issue_from
from daemons.hostd.door import Door
from tests.issuing import Issued, issue

DOMAIN = "dev.example.com"
BOTH = [DOMAIN, f"*.{DOMAIN}"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "KEYS", tmp_path)
    return tmp_path / "operators.pem"


def place(file, *names, **times):
    made = issue(*names, **times)
    file.write_bytes(made.key + made.pem)
    return made.key + made.pem


def own_door(file):
    return Door(HostConfig(domain=DOMAIN, tls=OwnCertificate(str(file), str(file))))


def served(door):
    return [(each.names, each.pem) for each in door.certificates().served]


def test_the_local_ca_vouches_for_its_own_domain_and_no_other(tmp_path):
    authority = Authority(tmp_path, DOMAIN)
    ca = Issued(*load_ca(authority._stored()))
    verify = PolicyBuilder().store(Store([ca.certificate])).build_server_verifier
    leaf = x509.load_pem_x509_certificate(authority.leaf())
    assert verify(x509.DNSName(f"code-1.{DOMAIN}")).verify(leaf, [])
    forged = x509.load_pem_x509_certificate(
        issue_from(authority._stored(), "forged", [x509.DNSName("bank.example.com")])
    )
    with pytest.raises(VerificationError, match="name constraint"):
        verify(x509.DNSName("bank.example.com")).verify(forged, [])
    assert Authority(tmp_path, DOMAIN).certificate() == authority.certificate()
    assert Authority(tmp_path, "other.example.com").certificate() != authority.certificate()


def test_the_local_ca_serves_just_the_names_that_nothing_else_covers(file):
    console_only = place(file, DOMAIN)
    door = own_door(file)
    assert [names for names, _ in served(door)] == [[DOMAIN], [f"*.{DOMAIN}"]]
    assert (served(door)[0][1], door.local_authority().names) == (console_only, [f"*.{DOMAIN}"])
    whole = place(file, *BOTH)
    assert (served(door), door.local_authority().pem, door.troubles()) == ([(BOTH, whole)], None, ([], []))


def test_behind_a_front_end_nobody_is_told_to_trust_the_local_ca(file):
    assert Door(HostConfig()).local_authority().pem.startswith("-----BEGIN CERTIFICATE")
    assert Door(HostConfig(door=DoorConfig(front_end=["10.0.0.1/32"]))).local_authority().pem is None


def test_a_bad_renewal_keeps_the_old_one_even_over_a_restart(file):
    good = place(file, *BOTH)
    door = own_door(file)
    place(file, "elsewhere.example.org")
    for each in (door, own_door(file)):
        assert served(each) == [(BOTH, good)]
        [warning] = each.troubles()[1]
        assert "is for 'elsewhere.example.org'" in warning and "The last good one serves until" in warning
    better = place(file, *BOTH)
    assert (served(door), door.troubles()) == ([(BOTH, better)], ([], []))


def test_an_end_is_a_warning_beforehand_and_a_problem_afterwards(file, monkeypatch):
    old = place(file, *BOTH, begins=-89, ends=1)
    door = own_door(file)
    assert door.troubles()[0] == [] and "it expires at" in door.troubles()[1][0]
    later = datetime.fromtimestamp(time.time() + 2 * 86400, UTC)
    monkeypatch.setattr(certificates, "datetime", type("Later", (), {"now": staticmethod(lambda _: later)}))
    [(names, pem)] = served(door)
    assert names == BOTH and pem != old
    assert "expired at" in door.troubles()[0][0] and "the local CA serves" in door.troubles()[0][0]


class Orders:
    def __init__(self, file, **times):
        self.file, self.times, self.now, self.placed, self.failing = file, times, time.time(), [], False

    def source(self, **settings):
        return acme.Ordered(self.file.parent, DOMAIN, Acme(email="a@b.c", **settings), self.place, lambda: self.now)

    def place(self):
        self.placed.append(self.now)
        if self.failing:
            raise Unavailable("lego failed: no")
        place(self.file, DOMAIN, **self.times)
        return self.file

    def run(self, source, minutes):
        for _ in range(minutes):
            source.renew_if_due()
            self.now += 60


def test_a_good_certificate_is_ordered_once_however_often_hostd_starts(file):
    orders = Orders(file)
    for _ in range(3):
        orders.run(orders.source(), 5)
    assert len(orders.placed) == 1
    orders.run(orders.source(server="https://other.example.com/"), 5)
    assert len(orders.placed) == 2


def test_a_failing_ca_is_asked_fewer_than_five_times_in_any_hour_and_never_given_up(file):
    orders = Orders(file)
    orders.failing, source = True, orders.source()
    orders.run(source, 300)
    assert all(later - first > 3600 for first, later in zip(orders.placed, orders.placed[4:], strict=False))
    assert "lego failed: no" in source.trouble() and not source.is_lost()
    orders.failing = False
    orders.run(source, 61)
    assert source.current() and source.trouble() is None


def test_a_certificate_that_is_born_due_causes_no_flood_of_orders(file):
    orders = Orders(file, begins=-9, ends=1)
    orders.run(orders.source(), 600)
    assert len(orders.placed) == 1


def test_a_providers_secret_is_kept_out_of_legos_error():
    said = "2027/01/04 10:00:00 [INFO] start\n2027/01/04 10:00:01 Could not:\n\tGET ?key=s3cret-token \x1b[2J\n"
    assert acme.last_words(said, ["s3cret-token", "2"]) == r"Could not: GET ?key=[hidden] \x1b[2J"


def test_a_link_among_legos_files_leads_to_nothing_of_roots(file, monkeypatch):
    monkeypatch.setattr(acme, "_USER", "daemon")
    with TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        roots, link = Path(folder, "roots.pem"), Path(folder, "link.pem")
        pem = place(roots, DOMAIN)
        link.symlink_to(roots)
        roots.chmod(0o600)
        with pytest.raises(Unavailable, match="no certificate that it can read"):
            acme.collect(link)
        shutil.chown(roots, "daemon")
        assert acme.collect(link).read_bytes() == pem
