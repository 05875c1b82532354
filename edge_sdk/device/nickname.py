"""A name for a device whose owner has given it none. It follows from the device's key, so it tells nothing new."""

_COLOURS = ("amber", "azure", "coral", "green", "grey", "indigo", "lilac", "olive", "pink", "plum", "red", "teal")
_ANIMALS = ("badger", "crane", "deer", "finch", "fox", "hare", "heron", "lynx", "newt", "otter", "owl", "wren")


def nickname(identity: bytes) -> str:
    """Such as `amber-otter-3f2a`, which ends as the device's id begins."""
    return f"{_COLOURS[identity[-1] % len(_COLOURS)]}-{_ANIMALS[identity[-2] % len(_ANIMALS)]}-{identity[:2].hex()}"
