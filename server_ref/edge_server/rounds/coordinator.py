"""One plan's rounds, from check-in to checkpoint. The server and the emulator both drive this, with one call.

| In this state | Until                    | Then                                                     |
|---------------|--------------------------|----------------------------------------------------------|
| Waiting       | the lobby is ready       | a model is published, and those selected are assigned it |
| Running       | the schedule is over     | the effect `Close`                                       |
| Closing       | the event `Stored`       | the result is adopted, and its devices are dismissed     |

Invariants:
- Every request is idempotent, and gets exactly one `Response` unless its device hangs up. One that would only be
  answered `Wait` is held. One that breaks the protocol raises, and changes nothing.
- Nothing that devices can see changes between `Close` and `Stored`.
- All randomness follows from `seed`, so a copy that is given the same events gives the same effects.
"""

import copy
import math
from collections import Counter, deque
from collections.abc import Mapping
from functools import partial
from itertools import takewhile

from edge_sdk.identity import Signer
from edge_sdk.keystream import derive
from edge_sdk.plan import Manifest
from edge_sdk.secure_sum.plain import Scheme
from edge_sdk.wire import messages as m
from edge_server.rounds.activity import PAUSED, Activity
from edge_server.rounds.checkpoint import Checkpoint
from edge_server.rounds.closing import Close
from edge_server.rounds.events import Event, HungUp, Orders, Requested, Response, Revoked, Stored, Transferred
from edge_server.rounds.participations import Participations
from edge_server.rounds.publication import Publication, make_offer, publish
from edge_server.rounds.report import Result, RoundReport
from edge_server.rounds.schedules import LATE, Schedule, schedule_of
from edge_server.rounds.selection import MAX_RETRY, Lobby, Turns
from edge_server.rounds.sums import Sums

_SWEEPS_PER_SILENCE = 12
_LONGEST_SWEEP_PERIOD = 2.0  # A gap in the running round stays open until the next sweep.
_MAX_BACKOFF = 60.0
_EVALUATION_TRIES = 3

Effect = Response | Close


class Coordinator:
    """`seed` must be secret, and new unless `attempts` says how many it has served.

    `evaluated` says that the checkpoint has had its evaluation, and `turns` is whom an earlier coordinator selected.
    """

    def __init__(
        self,
        manifest: Manifest,
        checkpoint: Checkpoint,
        publisher: Signer,
        scheme: Scheme,
        seed: bytes,
        *,
        participations: Mapping[bytes, int] | None = None,
        evaluated: bool = False,
        attempts: int = 0,
        turns: Turns | None = None,
    ) -> None:
        self.manifest, self._settings, self._checkpoint = manifest, manifest.settings, checkpoint
        self._publisher, self._scheme, self._seed = publisher, scheme, seed
        self._offer = make_offer(manifest, publisher)
        self._orders = Orders()
        self._lobby = Lobby(manifest.settings.rounds, turns or Turns())
        self._spent = Participations(manifest.encoding.mechanism, participations or {})
        self._held: dict[bytes, Requested] = {}
        self._publication: Publication | None = None
        self._attempt: Schedule | None = None
        self._closing, self._evaluated = False, evaluated
        self._attempts, self._failures = attempts, 0
        self._excuses: Counter[str] = Counter()  # Why devices have declined to work since the last round began.
        self._farewells: deque[tuple[bytes, dict[bytes, m.Dismissed]]] = deque(maxlen=4)
        self._next_sweep = -math.inf

    def copy(self) -> "Coordinator":
        """An independent coordinator in the same state. What never changes is shared."""
        constant = self.manifest, self._settings, self._checkpoint, self._publisher, self._scheme, self._publication
        shared = (*constant, self._settings.rounds, *self._farewells, *self._lobby.turns.recent[:-1])
        return copy.deepcopy(self, {id(value): value for value in shared})

    def handle(self, now: float, *events: Event) -> list[Effect]:
        """Take all that has happened at this moment, and let time pass. Call it a few times a second in any case."""
        effects: list[Effect] = []
        changed = False
        for event in events:
            changed |= self._take(event, now, effects)
        changed |= self._sweep(now, effects)
        asked = [event.device for event in events if isinstance(event, Requested)]
        while True:
            changed |= self._advance(now)
            for device in list(self._held) if changed else asked:
                self._try_to_answer(device, now, effects)
            if not (changed or asked):
                break
            changed, asked = False, []  # A check-in may have changed what can happen next.
        if self._attempt and self._attempt.over and not self._closing:
            effects.append(self._close(self._attempt, now))
        return effects

    @property
    def checkpoint(self) -> Checkpoint:
        return self._checkpoint

    @property
    def publication(self) -> Publication | None:
        return self._publication

    @property
    def orders(self) -> Orders:
        return self._orders

    @property
    def turns(self) -> Turns:
        return self._lobby.turns

    @property
    def waiting(self) -> int:
        return len(self._lobby)

    @property
    def finished(self) -> str | None:
        """Why no more rounds will run, if none will."""
        if self._attempt:
            return None
        if self._spent.exhausted and self._able < self._settings.rounds.minimum:
            return self._trained or "the privacy budget is spent"
        owes_evaluation = self._settings.training.holdout and self._checkpoint.round and not self._evaluated
        return None if owes_evaluation and self._failures < _EVALUATION_TRIES else self._trained

    def activity(self, now: float) -> Activity:
        members, number = self._orders.members, self._checkpoint.round
        if self._attempt and self._publication:
            awaited = sorted(members[device] for device in self._attempt.awaited(now) & members.keys())
            evaluating = self._publication.evaluates
            return Activity.running(number + 1, len(self._attempt.seen), awaited, evaluating=evaluating)
        if self.finished or self._orders.paused:
            return Activity.finished(self.finished) if self.finished else PAUSED
        present = {name for device, name in members.items() if device in self._lobby}
        missing = schedule_of(self._settings).missing(self._settings, len(self._lobby), present)
        return Activity.waiting(missing, self._excuses, number if self._trained else None)

    @property
    def _trained(self) -> str | None:
        if self._checkpoint.round >= self._settings.rounds.rounds:
            return f"all {self._settings.rounds.rounds} rounds are done"
        return "the operator has ended training" if self._orders.stopped else None

    @property
    def _able(self) -> int:
        return self._orders.enrolled - self._spent.exhausted

    @property
    def _running(self) -> Schedule | None:
        return self._attempt if self._attempt and not self._attempt.over else None

    def _take(self, event: Event, now: float, effects: list[Effect]) -> bool:
        """Returns whether any waiting device might now have an answer."""
        match event:
            case Requested():
                self._receive(event, now, effects)
            case Transferred(device, direction, position) if self._running and self._publication:
                if direction == "download":
                    position = min(position, len(self._publication.model))  # It is the device's own word.
                self._running.transferred(device, direction, position, now)
            case HungUp(device, ticket) if device in self._held and self._held[device].ticket == ticket:
                del self._held[device]
                self._lobby.leave(device)
            case Revoked(device):
                self._answer(device, m.Wait(), effects)
                self._lobby.leave(device)
                self._spent.revoke(device)
                if self._running:
                    self._running.drop(device, "revoked")
            case Orders():
                before, self._orders = self._orders, event
                return (before.paused, before.stopped) != (event.paused, event.stopped)
            case Stored(result):
                self._finish(result, now)
                return True
        return False

    def _receive(self, event: Requested, now: float, effects: list[Effect]) -> None:
        device, request, attempt = event.device, event.request, self._running
        if isinstance(request, m.Step | m.Poll | m.Heartbeat) and attempt and self._counts_on(device, request.attempt):
            if isinstance(request, m.Step):
                attempt.receive(device, request)
            attempt.seen[device] = now
            attempt.sent[device] += event.size
        if isinstance(request, m.Heartbeat):
            effects.append(Response(event.ticket, self._dismissal(device, request.attempt, now) or m.Wait()))
            return
        self._answer(device, m.Wait(), effects)  # A device has one request held at a time.
        if isinstance(request, m.Leave):
            self._excuses[request.reason] += 1
            self._lobby.leave(device)
            if attempt:
                attempt.leave(device, f"left: {request.reason}")
            farewell = m.Dismissed("finished" if self.finished else "not_needed", 0.0, self.finished or "")
            effects.append(Response(event.ticket, farewell))
        else:
            again = request if isinstance(request, m.CheckIn) else m.Poll(request.attempt)  # An upload is not kept.
            self._held[device] = Requested(device, again, event.ticket, event.size, event.until)

    def _is_current(self, attempt: bytes) -> bool:
        return self._publication is not None and self._publication.announcement.context.attempt == attempt

    def _counts_on(self, device: bytes, attempt: bytes) -> bool:
        assert self._attempt
        return self._is_current(attempt) and device in self._attempt.seen and device not in self._attempt.gone

    def _dismissal(self, device: bytes, attempt: bytes, now: float) -> m.Dismissed | None:
        """What to tell a device whose messages for this attempt are no longer wanted."""
        if not (self._attempt and self._is_current(attempt)):
            farewell = next((given for past, given in self._farewells if past == attempt), {}).get(device)
            return farewell or m.Dismissed("late", self._lobby.comeback(now), "that round is over")
        if device not in self._attempt.seen:
            return m.Dismissed("late", self._lobby.comeback(now), "this device is not selected")
        if (reason := self._attempt.gone.get(device)) and device not in self._attempt.sums.uploaded:
            detail = "enough devices were faster" if reason == LATE else reason
            return m.Dismissed("late", self._lobby.comeback(now), detail)
        return None

    def _try_to_answer(self, device: bytes, now: float, effects: list[Effect]) -> None:
        held, reply = self._held.get(device), None
        if held and isinstance(held.request, m.CheckIn):
            reply = self._check_in(device, held.request, held.size, now)
        elif held and isinstance(held.request, m.Poll):
            reply = self._dismissal(device, held.request.attempt, now)
            if self._attempt and not reply:
                self._attempt.seen[device] = now
                reply = self._attempt.instruction(device)
        if reply:
            self._answer(device, reply, effects)

    def _answer(self, device: bytes, reply: m.Reply, effects: list[Effect]) -> None:
        if held := self._held.pop(device, None):
            effects.append(Response(held.ticket, reply))

    def _check_in(self, device: bytes, request: m.CheckIn, size: int, now: float) -> m.Reply | None:
        has_budget, attempt = self._spent.report(device, request.participations), self._running
        if self.finished:
            return m.Dismissed("finished", MAX_RETRY, self.finished)
        if request.manifest != self.manifest.sha256:
            return self._offer
        if not has_budget:
            return m.Dismissed("budget_spent", MAX_RETRY)
        if attempt and self._publication and self._admit(attempt, device, now):
            attempt.sent[device] = size
            return self._publication.announcement.assignment
        if self._orders.paused:
            self._lobby.leave(device)
            return m.Dismissed("paused", self._lobby.next_meeting(now, self._orders.enrolled))
        return self._lobby.enter(device, now, round_running=self._attempt is not None)

    def _admit(self, attempt: Schedule, device: bytes, now: float) -> bool:
        has_turn = device in attempt.seen or (attempt.has_room(now) and self._lobby.has_turn(device))
        if admitted := has_turn and attempt.admit(device, now):
            self._spent.select(device)
            self._lobby.admitted(device)
        return admitted

    def _sweep(self, now: float, effects: list[Effect]) -> bool:
        """End holds, and drop who is silent. Returns whether a waiting device might fill a gap."""
        # Holds end nearly in the order in which they began, so between sweeps only the oldest are looked at.
        due = now >= self._next_sweep
        looked_at = self._held.values() if due else takewhile(lambda held: held.until <= now, self._held.values())
        for device in [held.device for held in looked_at if held.until <= now]:
            self._try_to_answer(device, now, effects)
            self._answer(device, m.Wait(), effects)
        if not due:
            return False
        period = min(self._settings.rounds.silence / _SWEEPS_PER_SILENCE, _LONGEST_SWEEP_PERIOD)
        self._next_sweep = (now // period + 1) * period
        self._lobby.forget_silent(now, present=self._held)
        if not (attempt := self._running):
            return False
        attempt.seen.update(dict.fromkeys(attempt.seen.keys() & self._held.keys(), now))
        attempt.drop_silent(now)
        return attempt.has_room(now)

    def _advance(self, now: float) -> bool:
        changed = False
        while self._running and self._running.advance(now):
            changed = True
        if self._attempt or self.finished or self._orders.paused or self._orders.draining:
            return changed
        if ready := self._lobby.ready(now, self._able):
            self._begin(now)
        return ready

    def _begin(self, now: float) -> None:
        secret, settings = derive(self._seed, b"attempt %d" % self._attempts), self._settings
        self._attempts += 1
        evaluation = bool(self._trained)
        self._publication = publish(self.manifest, self._checkpoint, self._publisher, secret, evaluation=evaluation)
        rules = self._publication.task.rules(self._publisher.public)
        sums = Sums(partial(self._scheme.collector, rules, self._publisher), settings.rounds, derive(secret, b"places"))
        self._attempt = schedule_of(settings)(settings, sums, now)
        for device in self._lobby.select(derive(secret, b"selection")):
            self._admit(self._attempt, device, now)
        self._excuses.clear()

    def _close(self, attempt: Schedule, now: float) -> Close:
        publication, sums = self._publication, attempt.sums
        assert publication
        self._closing, spending = True, self._spent.spend(sums.uploaded)
        report = RoundReport(
            round=self._checkpoint.round + 1,
            abandoned=None,
            started=attempt.started,
            seconds=now - attempt.started,
            checked_in=max(self._lobby.checked_in, len(attempt.seen)) + self._lobby.turned_away,
            selected=len(attempt.seen),
            contributors=0,
            dropped=dict(Counter(why for device, why in attempt.gone.items() if device not in sums.uploaded)),
            download_bytes=len(publication.model),
            clip_norm=publication.announcement.context.clip_norm,
            epsilon=self.manifest.encoding.mechanism.epsilon_after(self._spent.most),
            evaluation_only=publication.evaluates,
            held_out=self._settings.training.holdout > 0,
            weight_cap=publication.announcement.context.weight_cap,
        )
        return Close(
            self.manifest, self._checkpoint, publication, report, sums.finished, sums.failure, attempt.sent, spending
        )

    def _finish(self, result: Result, now: float) -> None:
        attempt, publication, reason = self._attempt, self._publication, result.report.abandoned
        assert attempt and publication and self._closing
        self._checkpoint = result.checkpoint or result.rescaled or self._checkpoint
        self._evaluated = self._evaluated if reason else publication.evaluates
        self._failures = self._failures + 1 if reason else 0
        self._attempt, self._publication, self._closing = None, None, False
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
                self._lobby.turns.expected.add(device)
        self._farewells.append((publication.announcement.context.attempt, farewells))
