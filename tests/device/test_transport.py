"""The transport against a scripted TLS server on loopback."""

import random

import pytest

from edge_sdk import Client
from edge_sdk.device.net.pacing import SMALLEST_PIECE, Busy
from edge_sdk.device.net.transport import Transport
from edge_sdk.device.state.enrolment import Enrolment
from edge_sdk.errors import InviteError, NetworkError, ProtocolError, Refused, WireError
from edge_sdk.files import write_record
from edge_sdk.plan import Settings
from edge_sdk.privacy.invite import Invite
from edge_sdk.privacy.terms import Terms
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import encode
from edge_sdk.wire.part import Part
from tests.device.scripted import answer


def poll(server):
    return server.transport.call(m.ROUND_PATH, m.Poll(b"attempt"), m.Wait)


def enrolled(server, folder, pin):
    invite = Invite(server.address, pin, bytes(32), "toy", Terms.of(Settings()), b"")
    write_record(folder / "enrolment", Enrolment(invite, bytes(32), b""))
    return Client(None, folder)


def test_a_failed_call_is_sent_again_byte_for_byte_and_not_for_ever(server):
    server.script = [b"", answer(503), answer(200, encode(m.Wait())), b"nonsense", b"", b""]
    assert poll(server) == m.Wait()
    assert server.seen == [(encode(m.Poll(b"attempt")), None)] * 3
    with pytest.raises(NetworkError, match="cannot reach"):
        poll(server)
    assert not server.script


def test_a_long_retry_after_becomes_the_outcomes_wait(server, tmp_path):
    server.script = [answer(429, encode(m.Refusal("calm \x1b[31mdown")), "Retry-After: 900\r\n")] * 2
    with pytest.raises(Busy, match=r"calm \[31mdown"):
        poll(server)
    with enrolled(server, tmp_path / "device", server.pin) as client:
        outcome = client.run_once()
    assert outcome.status == "unreachable" and 900 < outcome.retry_after <= 901 and len(server.seen) == 2


def test_failures_back_off_with_jitter_and_a_stranger_at_the_address_learns_nothing(server, tmp_path):
    with enrolled(server, tmp_path / "device", bytes(32)) as client:
        outcomes = [client.run_once() for _ in range(12)]
    waits = [outcome.retry_after for outcome in outcomes]
    assert {outcome.status for outcome in outcomes} == {"unreachable"}
    # It is only asked for the publisher's word on where the server is.
    assert not any(body for body, _ in server.seen)
    assert {name.lower() for headers in server.headers for name in headers} <= {"host", "edgefed-protocol"}
    assert waits[:9] == sorted(waits[:9]) and waits[0] <= 1 and 150 <= waits[-2] != waits[-1] <= 300


@pytest.mark.parametrize(
    ("reply", "error"),
    [
        (answer(307, headers="Location: /elsewhere\r\n"), Refused),
        (answer(200, length=10**12), WireError),
        (b"HTTP/1.0 200 X\r\n\r\nno length", WireError),
        (answer(200, b"too long", length=2), WireError),
    ],
)
def test_redirects_and_unbounded_answers_are_refused(server, reply, error):
    server.script = [reply]
    with pytest.raises(error):
        poll(server)


@pytest.mark.parametrize(
    "reply",
    [b"SSH-2.0\r\n\r\n", b"HTTP/1.1 200 X\r\n" + b"a: b\r\n" * 9000],
    ids=len,
)
def test_what_is_not_plain_http_is_a_network_fault(server, reply):
    server.script = [reply] * 3
    with pytest.raises(NetworkError, match="its answer"):
        poll(server)


def test_a_download_resumes_and_must_have_its_signed_size(server):
    part = Part.of("model", b"0123456789")
    server.script = [answer(200, b"0123", length=10), answer(206, b"456789"), answer(200, b"012")]
    assert server.transport.download(part) == b"0123456789"
    assert [asked for _, asked in server.seen] == [None, "bytes=4-9"]
    with pytest.raises(ProtocolError, match="signed size"):
        server.transport.download(part)


@pytest.mark.parametrize("address", ["http://127.0.0.1", "https://", "https://127.0.0.1:x", "https://a b", "https://["])
def test_a_bad_address_is_refused_before_any_connection(address):
    with pytest.raises(InviteError, match="not an https address"):
        Transport(address, bytes(32))


def test_a_server_that_states_no_version_is_too_old(server, tmp_path):
    server.script = [answer(200, encode(m.Wait())).replace(m.PROTOCOL_HEADER.encode(), b"Other")]
    with (
        enrolled(server, tmp_path / "device", server.pin) as client,
        pytest.raises(InviteError, match="upgrade edgefed on the server"),
    ):
        client.run_once()


def test_an_upload_goes_on_from_what_the_server_has_and_not_for_ever(server):
    upload = m.Upload(b"attempt", random.Random(0).randbytes(20_000))
    body, received = encode(upload), lambda size: answer(200, encode(m.Received(size)))
    server.script = [b"", received(15_000), answer(200, encode(m.Wait()))]
    assert server.transport.call(m.ROUND_PATH, upload, m.Wait) == m.Wait()
    assert [content for content, _ in server.seen] == [body[: 16 << 10], body[:SMALLEST_PIECE], body[15_000:]]
    for script, problem in ([received(0)] * 3, "keeps losing"), ([received(len(body))], "claims to have"):
        server.script = script
        with pytest.raises(ProtocolError, match=problem):
            server.transport.call(m.ROUND_PATH, upload, m.Wait)
