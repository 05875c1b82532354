"""Files named by their SHA-256. One is written in full before the database refers to it."""

import hashlib
from pathlib import Path

from edge_sdk.errors import StateError
from edge_sdk.files import write_atomically


class Blobs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(mode=0o700, exist_ok=True)

    def put(self, content: bytes) -> bytes:
        sha256 = hashlib.sha256(content).digest()
        write_atomically(self._folder / sha256.hex(), content)
        return sha256

    def get(self, sha256: bytes) -> bytes:
        path = self._folder / sha256.hex()
        try:
            content = path.read_bytes()
        except OSError as error:
            raise StateError(f"cannot read {path}: {error.strerror}") from None
        if hashlib.sha256(content).digest() != sha256:
            raise StateError(f"{path} is damaged: restore it from a backup")
        return content

    def delete(self, sha256: bytes) -> None:
        (self._folder / sha256.hex()).unlink(missing_ok=True)
