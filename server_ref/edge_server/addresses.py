"""An address as an operator types it, checked before any invite carries it."""

import ipaddress
import re

from edge_sdk.errors import StateError

_FORM = re.compile(r"(?:\[(?P<bracketed>[^\]]*)\]|(?P<host>[^:]*))(?::(?P<port>.*))?", re.DOTALL)
_LABEL = re.compile(r"(?!-)[a-z0-9_-]{1,63}(?<!-)")
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*")
_LONGEST_NAME = 253


def https_address(text: str, usual_port: int) -> str:
    """`HOST` or `HOST:PORT` as a URL. A name is not looked up, since it may exist only where the devices are."""
    try:
        host, port = _split(text.strip().lower().removeprefix("https://").rstrip("/"))
        return f"https://{_host(host)}:{usual_port if port is None else _port(port)}"
    except ValueError as error:
        form = "give HOST or HOST:PORT, such as fleet.example.org:8443"
        raise StateError(f"{text!r:.100} is not an address that can be called, since {error}: {form}") from None


def _split(text: str) -> tuple[str, str | None]:
    if "://" in text:
        raise ValueError("only https is spoken")
    if any(mark in text for mark in "/?#@"):
        raise ValueError("it has a path or a user's name")
    if text.count(":") > 1 and not text.startswith("["):
        return str(_ip_address(text)), None
    form = _FORM.fullmatch(text)
    assert form
    return form["host"] if form["bracketed"] is None else str(_ip_address(form["bracketed"])), form["port"]


def _port(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 5 and 1 <= int(text) <= 65535):
        raise ValueError("a port is a number from 1 to 65535")
    return int(text)


def _host(text: str) -> str:
    if ":" in text:
        return f"[{text}]"
    try:
        name = text.encode("idna").decode()
    except UnicodeError:
        name = ""
    labels = name.removesuffix(".").split(".")
    if _NUMBER.fullmatch(labels[-1]):
        return str(_ip_address(name))
    if len(name) > _LONGEST_NAME or not all(map(_LABEL.fullmatch, labels)):
        raise ValueError("it has no valid host name")
    return name


def _ip_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        raise ValueError("it has no valid IP address") from None
    if "%" in text:
        raise ValueError("a zone has a meaning only on this machine")
    if address.is_unspecified or address.is_multicast or text == "255.255.255.255":
        raise ValueError(f"{address} is not that of one machine (--host says where to listen)")
    return address
