"""Callers of a real server: raw HTTPS, its operator, and real clients in threads."""

import dataclasses
import hashlib
import http.client
import json
import os
import ssl
import sys
import threading
from base64 import b64encode
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

from edge_sdk import Client
from edge_sdk.identity import Identity, Signer
from edge_sdk.keystream import Keystream
from edge_sdk.plan import Plan
from edge_sdk.privacy.invite import Invite
from edge_sdk.secure_sum.schemes import scheme_of
from edge_sdk.tasks import Announcement, task_of
from edge_sdk.tasks.download import read_model
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.lines import from_line
from edge_server.admin.operator import Operator
from edge_server.storage import Store
from tests import toy
from tests.parties import update

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TLS.check_hostname, TLS.verify_mode = False, ssl.CERT_NONE


def with_limits(**changed):
    script = f"import sys, edge_server.limits as l, edge_tools.cli as c; vars(l).update({changed}); sys.exit(c.main())"
    return (sys.executable, "-c", script)


def renamed(plan, name):
    return Plan(dataclasses.replace(plan.manifest, name=name), plan.parts)


@contextmanager
def operating(folder):
    with closing(Store(folder)) as store:
        yield Operator(store)


def status(folder, plan=None):
    with operating(folder) as operator:
        return operator.status(plan)


def invite(folder, plan=None, **limits):
    """Without limits, one line that all of a test's devices can share."""
    with operating(folder) as operator:
        return operator.invite(plan, **(limits or {"uses": 100}))["invite"]


class Caller:
    def __init__(self, address, token=None):
        self.address, self.token = address, token
        self.connection = http.client.HTTPSConnection(urlsplit(address).netloc, context=TLS, timeout=60)

    def request(self, method, path, body=None, **headers):
        headers |= {"Authorization": f"Bearer {self.token}"} if self.token else {}
        self.connection.request(method, path, body, {m.PROTOCOL_HEADER: str(m.PROTOCOL)} | headers)
        response = self.connection.getresponse()
        response.content = response.read()
        return response

    def send(self, message, path=m.ROUND_PATH):
        return decode(self.request("POST", path, encode(message)).content, m.Reply | m.ReleaseReply | m.Refusal)


class Api(Caller):
    def __init__(self, folder):
        with closing(Store(folder)) as store:
            super().__init__(store.setting("address"), Operator(store).token())

    def get(self, path):
        response = self.request("GET", f"/v1/operator/{path}")
        assert response.status == 200, response.content
        return json.loads(response.content)

    def post(self, path, expect=200, **arguments):
        response = self.request("POST", f"/v1/operator/{path}", json.dumps(arguments))
        assert response.status == expect, response.content
        return json.loads(response.content)


class RawDevice(Caller):
    """It enrols as a device does, and then sends whatever a test gives it."""

    def __init__(self, line, signer=None):
        self.invite, self.signer, secret = from_line(line, Invite), signer or Signer(), os.urandom(32)
        super().__init__(self.invite.address, b64encode(secret).decode())
        token, access_hash = self.invite.token, hashlib.sha256(secret).digest()
        signature = self.signer.sign("request to enrol", token, access_hash)
        self.enrolment = m.Enrol(token, self.signer.public, access_hash, signature)
        self.answer = self.enrol()

    def enrol(self):
        return decode(self.request("POST", "/v1/enrol", encode(self.enrolment)).content, m.Enrolled | m.Refusal)

    def first_step(self, plan, assignment, model, delta):
        """The message with which this device would join the assignment's sum."""
        identity = Identity(self.signer, self.answer.certificate, self.invite.publisher)
        announcement = Announcement.read(assignment, identity, plan.manifest)
        task = task_of(plan.manifest, announcement, read_model(plan.manifest, announcement.version.model, model)[1])
        vector = task.encode(update(delta), Keystream(os.urandom(32)))
        return next(scheme_of(plan.settings).contribute(task.rules(identity.publisher), identity, vector))


def model_of(assignment):
    return decode(assignment.version, m.ModelVersion).model


class Threads:
    """Real clients that come back soon whatever they are told, until the test ends."""

    def __init__(self, folder):
        self._folder, self._done, self._clients = folder, threading.Event(), []

    def start(self, line, count=3, examples=lambda number: toy.examples(40, seed=number), **options):
        """Returns the list that their outcomes, and errors, are appended to."""
        outcomes = []
        for number in range(len(self._clients), len(self._clients) + count):
            client = Client(line, self._folder / f"thread{number}", examples(number), ignore_conditions=True, **options)
            self._clients.append(client)
            threading.Thread(target=self._visit, args=(client, outcomes), daemon=True).start()
        return outcomes

    def _visit(self, client, outcomes):
        with closing(client):
            while True:
                try:
                    outcomes.append(outcome := client.run_once())
                except Exception as error:
                    return outcomes.append(error)
                if self._done.wait(0.05 if outcome.contributed else 0.3):
                    return None

    def stop(self):
        self._done.set()
        for client in self._clients:
            client.stop()


def told(outcomes, what):
    return [outcome for outcome in outcomes if getattr(outcome, "status", None) == what]
