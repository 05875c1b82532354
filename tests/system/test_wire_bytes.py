"""Every byte of a device's first round, enrolment and TLS included, counted by a relay. `-s` prints the figures."""

import dataclasses
import selectors
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from edge_sdk import Client
from edge_sdk.privacy.invite import Invite
from edge_sdk.wire.lines import from_line, to_line
from tests import toy


class Relay:
    def __init__(self, port):
        self.up = self.down = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"https://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self.accept, args=(port,), daemon=True).start()

    def accept(self, port):
        with suppress(OSError):
            while True:
                pair = (self.listener.accept()[0], socket.create_connection(("127.0.0.1", port)))
                threading.Thread(target=self.carry, args=pair, daemon=True).start()

    def carry(self, device, server):
        with device, server, selectors.DefaultSelector() as selector, suppress(OSError):
            selector.register(device, selectors.EVENT_READ, (server, "up"))
            selector.register(server, selectors.EVENT_READ, (device, "down"))
            while data := (ready := selector.select()[0][0]).fileobj.recv(1 << 16):
                other, direction = ready.data
                setattr(self, direction, getattr(self, direction) + len(data))
                other.sendall(data)


@pytest.mark.parametrize(("budget", "most_bytes"), [(None, 2.1), (2, 0.25)])
def test_bytes_a_parameter_on_the_wire(site, budget, most_bytes):
    plan = toy.plan(hidden=12_450, upload_bits=budget, selection_window=60)
    size = plan.model.size("shared")
    assert size == 199_203  # As many as the 784-200-200-10 network has, within seven.
    site.serve(plan)
    invite = from_line(site.invite(), Invite)
    relay = Relay(int(invite.address.rpartition(":")[2]))

    def device(number):
        line = to_line(invite if number else dataclasses.replace(invite, address=relay.address))
        examples = toy.examples(8, seed=number)
        with closing(Client(line, site.folder / f"device{number}", examples, ignore_conditions=True)) as client:
            return client.run_once()

    with ThreadPoolExecutor(10) as pool, relay.listener:
        assert all(outcome.contributed for outcome in pool.map(device, range(10)))
    print(f"\nupload_bits={budget}: {relay.up / size:.4f} bytes a parameter up, {relay.down / size:.4f} down")
    assert 0.8 * most_bytes < relay.up / size <= most_bytes
    assert relay.down / size <= 2
