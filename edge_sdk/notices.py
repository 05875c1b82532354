"""Signing a record as a `Notice`, and reading one."""

from typing import TypeVar

from edge_sdk.identity import Signer, verify
from edge_sdk.wire.codec import decode, encode
from edge_sdk.wire.contact import Notice

T = TypeVar("T")

_PURPOSE = "notice"


def sign_notice(record: object, publisher: Signer) -> Notice:
    content = encode(record)
    return Notice(content, publisher.sign(_PURPOSE, content))


def read_notice(notice: Notice, kind: type[T], publisher: bytes) -> T:
    """The content names its own type, so one kind of notice cannot stand in for another."""
    verify(publisher, notice.signature, _PURPOSE, notice.content)
    return decode(notice.content, kind)
