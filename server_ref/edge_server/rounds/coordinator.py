"""One plan's rounds, from check-in to checkpoint.

The caller passes each request to `handle`, and calls `advance` after it and a few times a second. When `closing`, it
stores `spending`, calls `close` (the heavy part, safe in another thread), stores the result, and then calls `finish`.
"""

import dataclasses
import hashlib
import math
import os
import random
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from edge_sdk.identity import Signer
from edge_sdk.keystream import Keystream, derive
from edge_sdk.plan import Manifest
from edge_sdk.plan.manifest import Part
from edge_sdk.secure_sum.collector import Collector
from edge_sdk.secure_sum.fragments import FragmentCollector, Shuffler
from edge_sdk.secure_sum.pairwise_server import PairwiseCollector
from edge_sdk.secure_sum.rules import Abandoned, Rules
from edge_sdk.update.download import write_model
from edge_sdk.update.path import Mean, Overflow, UpdatePath
from edge_sdk.update.tally import Tally
from edge_sdk.wire import messages as m
from edge_sdk.wire.codec import encode
from edge_server.rounds.attempt import LATE, Attempt
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.combine import combine
from edge_server.rounds.coordinates import select
from edge_server.rounds.deadline import Direction
from edge_server.rounds.lobby import MAX_RETRY, Lobby
from edge_server.rounds.participations import Participations, epsilon_after
from edge_server.rounds.report import RoundReport
from edge_server.rounds.step import next_checkpoint

_SWEEPS_PER_SILENCE = 12
_MAX_BACKOFF = 60.0
_EVALUATION_TRIES = 3


@dataclass(frozen=True)
class Result:
    report: RoundReport
    checkpoint: Checkpoint | None
    """None if the attempt was abandoned, or only evaluated."""
    contributors: frozenset[bytes]
    participations: Mapping[bytes, int]
    """Under DP, the new count of each device that uploaded, whether or not the round commits."""
    rescaled: Checkpoint | None = None
    """The last checkpoint with other bounds, if those of this attempt did not suit its sum. It need not be stored."""

    def abandoned(self, reason: str) -> "Result":
        report = dataclasses.replace(self.report, abandoned=reason, contributors=0)
        return Result(report, None, frozenset(), self.participations)


@dataclass(frozen=True, eq=False)
class Publication:
    """What the server offers during one attempt, and no longer."""

    announcement: m.Announcement
    assignment: m.Assignment
    model: bytes
    path: UpdatePath
    secret: bytes
    checked_in: int
    evaluation_only: bool = False


def make_offer(manifest: Manifest, publisher: Signer) -> m.Offer:
    return m.Offer(manifest.encoded, publisher.sign("plan", manifest.sha256))


class Coordinator:
    """Devices are known by their public keys. `seed` and `collector` are for the emulator alone."""

    def __init__(
        self,
        manifest: Manifest,
        checkpoint: Checkpoint,
        publisher: Signer,
        *,
        participations: Mapping[bytes, int] | None = None,
        shufflers: Sequence[Shuffler] = (),
        seed: bytes | None = None,
        collector: Callable[[Rules], Collector] | None = None,
    ) -> None:
        self.manifest, self.checkpoint, self.publisher = manifest, checkpoint, publisher
        self.settings = manifest.settings
        self.enrolled = 0
        self.paused = self.stopped = self.draining = False
        """Each lets the running attempt end and starts no round. Devices are told to return, told that training is
        finished, or left to wait."""
        self.evaluates_last = self.evaluated = False
        """Whether an evaluation-only round follows training, and whether the checkpoint has had one."""
        self.members: Mapping[bytes, str] = {}
        self.epoch = 0
        """Rises whenever a waiting device might have a new answer."""
        self.publication: Publication | None = None
        self.excuses: Counter[str] = Counter()
        """Why devices have declined to work since the last round began."""
        self._shufflers, self._collector, self._seed = shufflers, collector, seed
        self._offer = make_offer(manifest, publisher)
        self._lobby = Lobby(self.settings.rounds, random.Random(seed) if seed else random.SystemRandom())
        self._attempt: Attempt | None = None
        self._failures = 0
        self._now = self._next_sweep = -math.inf
        self._farewells: deque[tuple[bytes, dict[bytes, m.Dismissed]]] = deque(maxlen=4)
        self._spent = Participations(manifest, participations or {})

    @property
    def finished(self) -> str | None:
        """Why no more rounds will run, if none will."""
        if self._attempt:
            return None
        if self._spent.exhausted and self.enrolled - self._spent.exhausted < self.settings.rounds.minimum:
            return self._trained or "the privacy budget is spent"
        owed = self.evaluates_last and self.checkpoint.round and not self.evaluated
        return None if owed and self._failures < _EVALUATION_TRIES else self._trained

    @property
    def _trained(self) -> str | None:
        if self.checkpoint.round >= self.settings.rounds.rounds:
            return f"all {self.settings.rounds.rounds} rounds are done"
        return "the operator has ended training" if self.stopped else None

    @property
    def waiting(self) -> int:
        return len(self._lobby)

    @property
    def closing(self) -> bool:
        return self._attempt is not None and self._attempt.over

    @property
    def activity(self) -> str:
        """What is going on, in a few words for an operator."""
        if self._attempt and self.publication:
            number = self.checkpoint.round
            work = f"the evaluation of round {number}" if self.publication.evaluation_only else f"round {number + 1}"
            awaited = sorted(self.members[one] for one in self._attempt.awaited(self._now) & self.members.keys())
            running = f"{work} is running with {len(self._attempt.seen)} devices"
            return f"{running}; waiting for {', '.join(awaited)}" if awaited else running
        if self.finished or self.paused:
            return f"finished: {self.finished}" if self.finished else "paused"
        declined = ", ".join(f"{reason.replace('_', ' ')} ({count})" for reason, count in self.excuses.most_common())
        waiting = f"waiting for devices: {len(self._lobby)} of the {self.settings.rounds.minimum} needed are here"
        if members := self.settings.rounds.members:
            here = {name for device, name in self.members.items() if device in self._lobby}
            waiting = f"waiting for {', '.join(name for name in members if name not in here) or 'the next round'}"
        if self._trained:
            waiting = f"round {self.checkpoint.round} is the last, and is yet to be evaluated; {waiting}"
        return f"{waiting}; declined: {declined}" if declined else waiting

    def handle(self, device: bytes, request: m.Request, now: float, size: int = 0) -> m.Reply:
        """Every request is idempotent. One that breaks the protocol raises, and changes nothing."""
        attempt, publication = self._attempt, self.publication
        if isinstance(request, m.CheckIn):
            return self._check_in(device, request, now)
        if isinstance(request, m.Leave):
            self.excuses[request.reason] += 1
            self.disconnected(device)
            if attempt and not attempt.over:
                attempt.leave(device, f"left: {request.reason}")
            return m.Dismissed("finished" if self.finished else "not_needed", 0.0, self.finished or "")
        if not (attempt and publication and request.attempt == publication.announcement.attempt):
            farewell = next((given for past, given in self._farewells if past == request.attempt), {}).get(device)
            return farewell or m.Dismissed("late", self._lobby.comeback(now), "that round is over")
        if device not in attempt.seen:
            return m.Dismissed("late", self._lobby.comeback(now), "this device is not selected")
        if self.settings.rounds.members and isinstance(request, m.Poll) and device in attempt.training:
            return m.Dismissed("late", 0.0, "this member's keys were withdrawn, so it must start the round again")
        if not attempt.over and device not in attempt.gone:
            attempt.seen[device] = now
            if isinstance(request, m.Step):
                attempt.receive(device, request)
            attempt.sent[device] += size
            self.advance(now)
        if device in attempt.gone and device not in attempt.uploaded:
            detail = "enough devices were faster" if attempt.gone[device] == LATE else attempt.gone[device]
            return m.Dismissed("late", self._lobby.comeback(now), detail)
        return (None if isinstance(request, m.Heartbeat) else attempt.instruction(device)) or m.Wait()

    def transferred(self, device: bytes, direction: Direction, position: int, now: float) -> None:
        """A device's download of the model, or its next message, has reached byte `position`."""
        if self._attempt and self.publication and not self._attempt.over:
            if direction == "download":
                position = min(position, len(self.publication.model))  # It is the device's own word.
            self._attempt.transferred(device, direction, position, now)

    def disconnected(self, device: bytes) -> None:
        """A device that hangs up while it waits for a round is not selected."""
        self._lobby.leave(device)

    def revoke(self, device: bytes) -> None:
        """Stop counting on a device. What it has already uploaded stays in the sum."""
        self._lobby.leave(device)
        if self._attempt and not self._attempt.over:
            self._attempt.drop(device, "revoked")
        self._spent.revoke(device)

    def _check_in(self, device: bytes, request: m.CheckIn, now: float) -> m.Reply:
        if self.finished:
            return m.Dismissed("finished", MAX_RETRY, self.finished)
        if request.manifest != self.manifest.sha256:
            return self._offer
        if not self._spent.report(device, request.participations):
            return m.Dismissed("budget_spent", MAX_RETRY)
        attempt = self._attempt
        may = attempt and not attempt.over and (device in attempt.seen or self._lobby.has_turn(device))
        if attempt and self.publication and may and self._admit(attempt, device, now):
            self._lobby.leave(device)
            attempt.sent[device] = len(encode(request))
            return self.publication.assignment
        if self.paused:
            self._lobby.leave(device)
            return m.Dismissed("paused", self._lobby.next_meeting(now, self.enrolled))
        return self._lobby.enter(device, now, round_running=attempt is not None) or m.Wait()

    def _admit(self, attempt: Attempt, device: bytes, now: float) -> bool:
        if admitted := attempt.admit(device, now):
            self._spent.select(device)
            self._lobby.admitted(device)
        return admitted

    def advance(self, now: float) -> None:
        self._now = now
        if now >= self._next_sweep:
            self._next_sweep = now + self.settings.rounds.silence / _SWEEPS_PER_SILENCE
            self._lobby.forget_silent(now)
            if self._attempt and not self._attempt.over:
                self._attempt.drop_silent(now)
        if self._attempt:
            while self._attempt.advance(now):
                self.epoch += 1
        elif not (self.finished or self.paused or self.draining) and self._lobby.ready(
            now, self.enrolled - self._spent.exhausted
        ):
            self._begin(now)

    def _begin(self, now: float) -> None:
        manifest, checkpoint, training = self.manifest, self.checkpoint, self.settings.training
        secret = self._seed or os.urandom(32)
        seed = derive(secret, b"public seed")
        selection = select(manifest, checkpoint.memory, seed)
        model = write_model(manifest, checkpoint.weights(manifest.model), selection)
        rate = manifest.model.learning_rate if training.learning_rate is None else training.learning_rate
        bounds = checkpoint.bounds(manifest)
        announcement = m.Announcement(
            manifest.sha256,
            checkpoint.round + 1,
            os.urandom(16),
            Part.of("model", model),
            seed,
            0.0 if self._trained else rate * training.learning_rate_decay**checkpoint.round,
            bounds.clip_norm,
            bounds.weight_cap,
            bounds.weight_unit,
            bounds.device_limit * self.settings.group_size,
        )
        encoded = encode(announcement)
        context = hashlib.sha256(encoded).digest()
        path = UpdatePath(manifest, announcement, selection)
        assignment = m.Assignment(encoded, self.publisher.sign("round", context))
        self.publication = Publication(
            announcement, assignment, model, path, secret, len(self._lobby), bool(self._trained)
        )
        rules, mode = path.rules(context, self.publisher.public), self.settings.aggregation.aggregation

        def new_sum() -> Collector:
            if self._collector:
                return self._collector(rules)
            if mode == "plain":
                return Collector(rules)
            if mode == "fragments":
                return FragmentCollector(rules, self.publisher, self._shufflers)
            return PairwiseCollector(rules)

        self._attempt = Attempt(self.settings, new_sum, random.Random(secret), now)
        for device in self._lobby.select():
            self._admit(self._attempt, device, now)
        self.excuses.clear()
        self.epoch += 1

    def spending(self) -> dict[bytes, int]:
        """When `closing`, the counts of participations to store before the sum is opened."""
        assert self._attempt
        return self._spent.to_store(self._attempt.uploaded)

    def close(self, now: float) -> Result:
        """Open the sums and take the step. Nothing that devices can see changes until `finish`."""
        attempt, publication, checkpoint = self._attempt, self.publication, self.checkpoint
        assert attempt and attempt.over and publication
        counts = self._spent.after(attempt.uploaded)
        report = RoundReport(
            checkpoint.round + 1,
            None,
            attempt.started,
            now - attempt.started,
            checked_in=max(publication.checked_in, len(attempt.seen)) + self._lobby.turned_away,
            selected=len(attempt.seen),
            contributors=0,
            dropped=dict(Counter(why for device, why in attempt.gone.items() if device not in attempt.uploaded)),
            download_bytes=len(publication.model),
            clip_norm=publication.announcement.clip_norm,
            epsilon=epsilon_after(self.manifest, max([self._spent.most, *counts.values()])),
            evaluation_only=publication.evaluation_only,
            held_out=self.settings.training.holdout > 0,
            weight_cap=publication.announcement.weight_cap,
        )
        bounds, nothing = checkpoint.bounds(self.manifest), Result(report, None, frozenset(), counts)

        def repeated(tally: Tally, reason: str) -> Result:
            rescaled = checkpoint.with_bounds(bounds.corrected(self.manifest, tally))
            return dataclasses.replace(nothing.abandoned(reason), rescaled=rescaled)

        try:
            mean, contributors = self._open(attempt, publication)
            if bounds.is_poor_guess(self.manifest, mean.tally):
                return repeated(mean.tally, "the first sum's scale was a guess, so the round is repeated with its own")
            following = None
            if not publication.evaluation_only:
                following = next_checkpoint(self.manifest, checkpoint, mean, publication.path.selection)
        except Overflow as overflow:
            return repeated(overflow.tally, str(overflow))
        except Abandoned as error:
            return nothing.abandoned(str(error))
        report = dataclasses.replace(
            report,
            contributors=len(contributors),
            upload_bytes=round(sum(attempt.sent[device] for device in contributors) / len(contributors)),
            loss=mean.tally.loss,
            evaluation_loss=mean.tally.evaluation_loss,
            accuracy=mean.tally.accuracy,
            accuracy_histogram=mean.tally.histogram,
            accuracy_interval=mean.tally.accuracy_interval,
            loss_interval=mean.tally.loss_interval,
        )
        return Result(report, following, contributors, counts)

    def _open(self, attempt: Attempt, publication: Publication) -> tuple[Mean, frozenset[bytes]]:
        failure, minimum = Abandoned(attempt.failure) if attempt.failure else None, self.settings.rounds.minimum
        noise = Keystream(derive(publication.secret, b"central noise"))
        means: list[Mean] = []
        contributors: set[bytes] = set()
        for one in attempt.sums:
            try:
                means.append(publication.path.decode(one.open(), len(one.contributors), noise))
                contributors |= one.contributors
            except Abandoned as error:
                failure = error
        if len(contributors) < minimum:
            raise failure or Abandoned(f"only {len(contributors)} devices finished training, and {minimum} are needed")
        return combine(self.settings.aggregation.combine, means), frozenset(contributors)

    def finish(self, result: Result, now: float) -> None:
        """Adopt a result that is safely stored, and tell the attempt's devices how it ended."""
        attempt, publication, reason = self._attempt, self.publication, result.report.abandoned
        assert attempt and publication
        self.checkpoint = result.checkpoint or result.rescaled or self.checkpoint
        self.evaluated = self.evaluated if reason else publication.evaluation_only
        self._failures = self._failures + 1 if reason else 0
        self._spent.adopt(result.participations)
        self._attempt = self.publication = None
        self._lobby.round_ended(now - attempt.started, now)
        # Rounds that fail again and again must not keep a fleet training at full speed for nothing.
        backoff = min(2.0 ** min(self._failures - 2, 10), _MAX_BACKOFF) if self._failures > 1 else 0.0
        farewells = {}
        for device in attempt.seen:
            delay = max(self._lobby.comeback(now), backoff)
            if device in result.contributors:
                farewells[device] = m.Dismissed("contributed", delay)
            elif reason or device not in attempt.gone:
                farewells[device] = m.Dismissed("abandoned", delay, reason or "this device's group was left out")
            if not delay and attempt.gone.get(device, LATE) == LATE:
                self._lobby.expected.add(device)
        self._farewells.append((publication.announcement.attempt, farewells))
        self.epoch += 1
