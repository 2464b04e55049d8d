"""A rerun reaches no service, and its own processes reach each other. Every server here is the test's own."""

import os
import socket
import sys

import pytest
from reruns import python_in_sandbox, rerun

from gradblame.launch.sandbox.rules import Content

CONNECT = "import socket; socket.create_connection(('localhost', {port})).send(b'model')"
IN_C = """
import ctypes, socket, struct
client, address = socket.socket(), struct.pack('H', socket.AF_INET) + struct.pack('!H4B8x', {port}, 127, 0, 0, 1)
raise SystemExit(ctypes.CDLL(None).connect(client.fileno(), address, 16))
"""
CLIENTS = {
    "python": [sys.executable, "-c", CONNECT],
    "python with no environment": ["env", "-i", sys.executable, "-I", "-c", CONNECT],
    "c": [sys.executable, "-c", IN_C],
    "shell": ["bash", "-c", "echo model > /dev/tcp/127.0.0.1/{port}"],
}
SENDERS = {
    "sendto": "sender.sendto(b'loss', address)",
    "sendmsg": "sender.sendmsg([b'loss'], [], 0, address)",
    "send": "sender.connect(address); sender.send(b'loss')",
    "write": "sender.connect(address); os.write(os.dup(sender.fileno()), b'loss')",
}
TALKS_TO_ITSELF = """
    import os, socket
    for family, address in {addresses}:
        server = socket.socket(family)
        server.bind(address)
        server.listen()
        if not os.fork():
            client = socket.socket(family)
            client.connect(server.getsockname())
            client.send(b"hello")
            os._exit(0)
        assert os.wait()[1] == 0
        print(server.accept()[0].recv(9).decode())
"""


def was_reached(server):
    server.setblocking(False)
    try:
        return bool(server.accept() if server.type == socket.SOCK_STREAM else server.recv(9))
    except BlockingIOError:
        return False


@pytest.mark.parametrize(("client", "no_sandbox"), [*((each, False) for each in CLIENTS), ("python", True)])
def test_a_service_on_this_machine_is_refused_by_name_until_it_is_allowed(tmp_path, client, no_sandbox):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        command = [word.format(port=port) for word in CLIENTS[client]]
        done, _ = rerun(tmp_path, command, no_sandbox=no_sandbox)
        assert done.status and not was_reached(server)
        assert done.sandbox_fault == f"gradblame refused a connection to 127.0.0.1:{port}; --allow-network permits it"
        done, _ = rerun(tmp_path, command, no_sandbox=no_sandbox, allow_network=True)
        assert (done.status, done.refusals, was_reached(server)) == (0, [], True)


@pytest.mark.parametrize("sending", SENDERS)
def test_no_datagram_gets_out(tmp_path, sending):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        script = f"import os, socket; sender, address = socket.socket(type=2), {server.getsockname()}; "
        command = [sys.executable, "-c", script + SENDERS[sending]]
        assert rerun(tmp_path, command)[0].refusals and not was_reached(server)
        assert rerun(tmp_path, command, allow_network=True)[0].status == 0 and was_reached(server)


@pytest.mark.parametrize("address", ["service", f"\0gradblame-test-{os.getpid()}"], ids=["path", "abstract"])
def test_a_unix_socket_of_a_service_is_refused(tmp_path, monkeypatch, address):
    monkeypatch.chdir(tmp_path)
    command = [sys.executable, "-c", f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})"]
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(address)
        server.listen()
        assert address.strip("\0") in rerun(tmp_path, command)[0].sandbox_fault and not was_reached(server)
        assert rerun(tmp_path, command, allow_network=True)[0].status == 0 and was_reached(server)


@pytest.mark.parametrize("no_sandbox", [False, True])
def test_the_jobs_own_processes_talk(tmp_path, no_sandbox):
    addresses = [(2, ("127.0.0.1", 0)), (2, ("", 0)), (1, "own"), (1, f"\0gradblame-own-{os.getpid()}")]
    said = python_in_sandbox(tmp_path, TALKS_TO_ITSELF.format(addresses=addresses), no_sandbox=no_sandbox)
    assert said.split() == ["hello"] * 4


def test_a_port_where_nobody_listens_is_no_refusal(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        done, _ = rerun(tmp_path, [sys.executable, "-c", CONNECT.format(port=unused.getsockname()[1])])
    assert "ConnectionRefusedError" in done.said and not done.refusals


@pytest.mark.parametrize("no_sandbox", [False, True])
def test_a_host_is_named_before_it_is_looked_up(tmp_path, no_sandbox):
    # The program is shown a name server on this machine, so that no failure of the test could reach a real one.
    overlay = {os.path.realpath("/etc/resolv.conf"): Content(b"nameserver 127.0.0.77\n")}
    command = [sys.executable, "-c", "import socket; socket.getaddrinfo('models.example.invalid', 443)"]
    done, _ = rerun(tmp_path, command, None if no_sandbox else overlay, no_sandbox=no_sandbox)
    assert done.refusals[0] == "refused a connection to models.example.invalid; --allow-network permits it"
