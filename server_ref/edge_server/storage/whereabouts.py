"""The signed notice of the server's addresses and certificate, and changes to either."""

import time
from collections.abc import Sequence

from edge_sdk.errors import StateError
from edge_sdk.notices import read_notice, sign_notice
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.contact import Notice, Whereabouts
from edge_server.keys import CERTIFICATE, new_certificate
from edge_server.storage.store import Store

MOST_ANNOUNCED = 4
_SETTING = "whereabouts"


def signed(store: Store) -> Notice | None:
    stored = store.setting(_SETTING)
    return decode(bytes.fromhex(stored), Notice) if stored else None


def current(store: Store) -> Whereabouts | None:
    """None before the server has first listened. A folder of release 0.1.0 has an address, but no notice yet."""
    if notice := signed(store):
        return read_notice(notice, Whereabouts, store.keys.publisher.public)
    address = store.setting("address")
    return Whereabouts((address,), store.keys.pin, 0) if address else None


def required(store: Store) -> Whereabouts:
    if (whereabouts := current(store)) is None:
        raise StateError("the server has no address yet: wait until `edgefed serve` says that it is listening")
    return whereabouts


def settle(store: Store, address: str) -> str | None:
    """The server is at `address` now. Returns the one that it has left, if devices were not told of this one."""
    before = current(store)
    known = before.addresses if before else ()
    _issue(store, (address, *known[1:]), store.keys.pin)
    return known[0] if known and address not in known else None


def announce(store: Store, addresses: Sequence[str]) -> None:
    """Devices try these whenever the present address does not answer. They replace any that were announced before."""
    if len(addresses) > MOST_ANNOUNCED:
        raise StateError(f"at most {MOST_ANNOUNCED} addresses can be announced, not {len(addresses)}")
    before = required(store)
    _issue(store, (before.addresses[0], *addresses), before.pin)


def renew_certificate(store: Store) -> None:
    """A server that is running takes it up within a second."""
    content = new_certificate()
    if store.database.shared:
        store.remember(**{CERTIFICATE: content.hex()})
    store.keys.replace_certificate(content)
    if before := current(store):
        _issue(store, before.addresses, store.keys.pin)


def _issue(store: Store, addresses: Sequence[str], pin: bytes) -> None:
    before, addresses = current(store), tuple(dict.fromkeys(addresses))
    if before and before.issued and (before.addresses, before.pin) == (addresses, pin):
        return
    issued = max(int(time.time() * 1000), before.issued + 1 if before else 0)  # The clock may have been set back.
    notice = sign_notice(Whereabouts(addresses, pin, issued), store.keys.publisher)
    store.remember(address=addresses[0], **{_SETTING: encode(notice).hex()})
