import os
import socket

from appliance.install.host import ports


def test_a_taken_port_is_named_with_its_holder_and_a_free_one_passes():
    with socket.create_server(("127.0.0.1", 0)) as held:
        wanted = {"https": held.getsockname()[1]}
        for listen in ("127.0.0.1", "0.0.0.0", "*"):
            [problem] = ports.problems([listen], wanted)
            assert problem.startswith(f"Port {wanted['https']} is held by ")
            assert f"(process {os.getpid()}): stop that, or set door.https_port" in problem
        assert list(ports.problems(["127.0.0.2"], wanted)) == []
    assert list(ports.problems(["127.0.0.1"], wanted)) == []


def test_an_address_that_the_machine_lacks_is_named():
    [problem] = ports.problems(["203.0.113.7"], {})
    assert "203.0.113.7 is not an address of this machine" in problem
