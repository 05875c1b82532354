"""A plan's graphs and frozen weights on a device: each is downloaded once, when first needed."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from edge_sdk.files import write_atomically
from edge_sdk.plan.manifest import Manifest, Part


class CachedParts(Mapping[str, bytes]):
    def __init__(self, manifest: Manifest, folder: Path, download: Callable[[Part], bytes]) -> None:
        self._parts, self._folder, self._download = {part.name: part for part in manifest.parts}, folder, download
        folder.mkdir(mode=0o700, exist_ok=True)
        wanted = {part.sha256.hex() for part in manifest.parts}
        for path in folder.iterdir():
            if path.name not in wanted:
                path.unlink()

    def __getitem__(self, name: str) -> bytes:
        part = self._parts[name]
        path = self._folder / part.sha256.hex()
        if path.exists() and part.matches(content := path.read_bytes()):
            return content
        content = self._download(part)
        write_atomically(path, content)
        return content

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)
