"""A device's decisions and messages in a round, with no I/O of its own. Real and emulated devices both run this."""

import hashlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edge_sdk.arrays import Array, Weights
from edge_sdk.device.ledger import Ledger
from edge_sdk.device.outcome import Excused
from edge_sdk.errors import ProtocolError
from edge_sdk.identity import Identity, verify
from edge_sdk.keystream import Keystream, derive
from edge_sdk.plan.manifest import Manifest, Part
from edge_sdk.plan.settings import CLIP_RANGE
from edge_sdk.privacy.terms import Terms
from edge_sdk.secure_sum.fragments import split_update
from edge_sdk.secure_sum.pairwise_device import Steps, contribute
from edge_sdk.secure_sum.ring import Vector
from edge_sdk.update.download import read_model, size_limit
from edge_sdk.update.path import Update, UpdatePath
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import decode
from edge_sdk.wire.lines import ShufflerAddress, from_line

log = logging.getLogger("edgefed.device")

Train = Callable[[Weights, float, np.random.Generator], Update]
"""From a round's weights, its learning rate and a source of randomness to an update."""


def read_offer(offer: m.Offer, publisher: bytes) -> Manifest:
    verify(publisher, offer.signature, "plan", hashlib.sha256(offer.manifest).digest())
    return Manifest.from_bytes(offer.manifest)


@dataclass(frozen=True)
class Participant:
    """A device under one plan. It exists only if the plan meets the device's terms."""

    identity: Identity
    terms: Terms
    ledger: Ledger
    manifest: Manifest

    def __post_init__(self) -> None:
        if objection := self.terms.objection(self.manifest):
            raise Excused("refused", f"the plan is weaker than the terms of enrolment: {objection}")

    def check_in(self) -> m.CheckIn:
        return m.CheckIn(self.manifest.sha256, self.ledger.spent.uploads)

    def check_budget(self) -> None:
        settings, spent = self.manifest.settings, self.ledger.spent
        if settings.privacy.epsilon is not None and (
            spent.uploads >= settings.participations or not self.terms.affords(spent.rho + self.manifest.encoding.cost)
        ):
            raise Excused("budget_spent")

    def read(self, assignment: m.Assignment) -> tuple[m.Announcement, bytes]:
        """A signed announcement for this plan, and its hash."""
        context = hashlib.sha256(assignment.announcement).digest()
        verify(self.identity.publisher, assignment.signature, "round", context)
        announcement = decode(assignment.announcement, m.Announcement)
        if announcement.manifest != self.manifest.sha256:
            raise ProtocolError("the round belongs to another plan than the one that this device accepted")
        if not (
            CLIP_RANGE[0] <= announcement.clip_norm <= CLIP_RANGE[1]
            and 1 <= announcement.weight_unit <= announcement.weight_cap < math.inf
            and 1e-30 < announcement.sum_limit < 1e30
            and 0 <= announcement.learning_rate < math.inf
            and 0 <= announcement.model.size <= size_limit(self.manifest)
        ):
            raise ProtocolError("the round's settings are out of range")
        return announcement, context

    def take_part(
        self,
        assignment: m.Assignment,
        fetch: Callable[[Part], bytes],
        train: Train,
        seed: bytes,
        *,
        masked: bool = True,
    ) -> Steps:
        """Yield each message and be sent the answer.

        `seed` must be secret: shuffling, rounding and noise come from it. Keys and masks never do.
        """
        self.check_budget()
        announcement, context = self.read(assignment)
        path, update = self._work(announcement, fetch, train, seed)
        rules, adding = path.rules(context, self.identity.publisher), self.manifest.settings.aggregation

        def release() -> Vector:
            if path.noised:
                self.ledger.debit(self.manifest.encoding.cost)
            return update

        if adding.aggregation == "plain" or not masked:
            yield m.Upload(rules.attempt, release().pack())
        elif adding.aggregation == "fragments":
            keys = [from_line(line, ShufflerAddress).sealing_key for line in adding.shufflers]
            yield split_update(rules, self.identity, release(), keys)
        else:
            yield from contribute(rules, self.identity, release)

    def _work(
        self, announcement: m.Announcement, fetch: Callable[[Part], bytes], train: Train, seed: bytes
    ) -> tuple[UpdatePath, Vector]:
        """The round's model lives only inside this call, and is never written to disk."""
        weights, selection = self._download(announcement.model, fetch)
        path = UpdatePath(self.manifest, announcement, selection)
        try:
            update = train(weights, announcement.learning_rate, np.random.default_rng(list(derive(seed, b"training"))))
        except Excused:
            raise
        except Exception as error:
            if not path.noised:
                raise
            # A graph can be made to fail on chosen values, so an excuse would tell the server of them at no cost.
            log.warning("training failed, so this round gets only noise from this device: %s", error)
            update = Update(np.zeros(self.manifest.model.size("shared"), np.float32), examples=0)
        return path, self._encode(path, update, Keystream(derive(seed, b"rounding and noise")))

    def _download(self, part: Part, fetch: Callable[[Part], bytes]) -> tuple[Weights, Array | None]:
        model = fetch(part)
        if not part.matches(model):
            raise ProtocolError("the round's model is not the one that was signed")
        return read_model(self.manifest, model)

    def _encode(self, path: UpdatePath, update: Update, stream: Keystream) -> Vector:
        """The emulator's dishonest devices differ here."""
        return path.encode(update, stream)
