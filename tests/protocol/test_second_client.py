"""Devices that follow docs/protocol.md, and share only its FlatBuffers codec with the SDK, finish a real round."""

import base64
import hashlib
import http.client
import math
import os
import ssl
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np

from edge_sdk.plan import Manifest
from edge_sdk.privacy.invite import Invite
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from tests import toy
from tests.protocol import reference as r
from tests.protocol.sdk import MESSAGES


def sha256(data):
    return hashlib.sha256(data).digest()


def take_part(line, delta, examples):
    invite = decode(zlib.decompress(base64.urlsafe_b64decode(line.removeprefix("edgefed:") + "==")), Invite)
    identity, access, tls = os.urandom(32), os.urandom(32), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE

    def call(path, message=None):
        with closing(http.client.HTTPSConnection(invite.address.removeprefix("https://"), context=tls)) as link:
            link.connect()
            assert sha256(link.sock.getpeercert(True)) == invite.pin
            headers = {"Authorization": f"Bearer {access.hex()}", "Edgefed-Protocol": "2"}
            link.request("POST" if message else "GET", path, message and encode(message), headers)
            return decode(link.getresponse().read(), MESSAGES)

    def until_answered(message, again):
        while isinstance(reply := call("/v1/round", message), m.Wait):
            message = again
        return reply

    proof = r.sign(identity, "request to enrol", [invite.token, sha256(access)])
    enrolled = call("/v1/enrol", m.Enrol(invite.token, r.public(identity), sha256(access), proof))
    r.verify(invite.publisher, enrolled.offer.signature, "plan", [plan := sha256(enrolled.offer.manifest)])
    cohort = decode(enrolled.offer.manifest, Manifest).settings.rounds.cohort
    assignment = until_answered(m.CheckIn(plan), m.CheckIn(plan))
    r.verify(invite.publisher, assignment.signature, "round", [context := sha256(assignment.announcement)])
    announced = decode(assignment.announcement, m.Announcement)
    start = np.frombuffer(call(f"/v1/parts/{announced.model.sha256.hex()}").exact, "<f4")

    encoding, norm = r.encoding(len(delta), 0, {"cohort": cohort}), math.hypot(*delta)
    tally = r.numbers(
        r.tally(examples, norm, 1.0, None, None, vars(announced), False, cohort, os.urandom(32), cohort), 8
    )
    clip, weight = min(1, 0.9999 * announced.clip_norm / norm), min(examples, announced.weight_cap)
    scale = clip * weight * encoding["radius"] * cohort / announced.sum_limit
    device = {
        "identity": identity,
        "certificate": enrolled.certificate,
        "sealing_secret": os.urandom(32),
        "masking_secret": r.field_elements(16),
        "seed": r.field_elements(16),
        "coefficients": r.field_elements(32 * (cohort - 1)),
        "tally": tally,
        "values": [round(value) for value in r.rotate(delta * scale, announced.seed)],
    }
    steps, reply = r.contribute(device, announced.attempt, context, invite.publisher, cohort, encoding["bits"]), None
    while not isinstance(reply, m.Dismissed):
        reply = until_answered(steps.send(reply), m.Poll(announced.attempt))
    return reply.reason, start


def test_the_server_takes_their_weighted_mean(site):
    plan = toy.plan(hidden=4, cohort=3, rounds=1, weight_cap=40, silence=120)
    site.serve(plan)
    deltas, examples = np.random.default_rng(0).normal(0, 0.05, (3, plan.model.size("shared"))), [10, 20, 40]
    with ThreadPoolExecutor(3) as pool:
        reasons, starts = zip(*pool.map(take_part, [site.invite()] * 3, deltas, examples), strict=True)
    assert reasons == ("contributed",) * 3
    site.output("weights", site.folder / "weights.npz")
    with np.load(site.folder / "weights.npz") as weights:
        found = np.concatenate([weights[tensor.name].reshape(-1) for tensor in plan.model.tensors])
    np.testing.assert_allclose(found, starts[0] + np.average(deltas, 0, examples), atol=5e-4)
