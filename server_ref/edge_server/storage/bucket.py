"""Blobs in an S3-compatible store. It needs the extra `replicas`.

The client is given one address and one key. It has no chain of credential providers and follows no redirect, so it
never calls a cloud's metadata address or any other host.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

import urllib3
from minio import Minio
from minio.error import MinioException, S3Error

from edge_sdk.errors import StateError
from edge_server.errors import StorageError

_FORM = "the blob store's URL must look like https://KEY:SECRET@HOST/BUCKET[/PREFIX][?region=NAME]"


class Bucket:
    def __init__(self, address: str) -> None:
        try:
            url = urlsplit(address)
            self._host = url.netloc.rpartition("@")[2]
            self._bucket, _, prefix = url.path.strip("/").partition("/")
            if url.scheme not in ("http", "https") or not self._bucket or url.port == 0:
                raise ValueError
            key = unquote(url.username or "") or os.environ.get("AWS_ACCESS_KEY_ID")
            secret = unquote(url.password or "") or os.environ.get("AWS_SECRET_ACCESS_KEY")
            if not (key and secret):
                raise StateError(
                    "the blob store needs a key: put it in the URL, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                )
            self._client = Minio(
                self._host,
                access_key=key,
                secret_key=secret,
                secure=url.scheme == "https",
                region=parse_qs(url.query).get("region", ["us-east-1"])[0],
                http_client=urllib3.PoolManager(timeout=urllib3.Timeout(connect=5, read=60), retries=False, maxsize=8),
            )
        except ValueError:
            raise StateError(_FORM) from None
        self._prefix = f"{prefix}/" if prefix else ""

    @contextmanager
    def _key(self, action: str, key: str) -> Iterator[str]:
        try:
            yield self._prefix + key
        except (MinioException, urllib3.exceptions.HTTPError, ValueError) as error:
            cause = f"{error.message} ({error.code})" if isinstance(error, S3Error) else error.__cause__ or error
            raise StorageError(f"cannot {action} {key} in {self._host}/{self._bucket}: {cause}") from None

    def prepare(self) -> None:
        """Make the bucket if there is none."""
        with self._key("make", "the bucket"):
            if not self._client.bucket_exists(self._bucket):
                self._client.make_bucket(self._bucket)

    def write(self, key: str, content: bytes) -> None:
        with self._key("write", key) as name:
            self._client.put_object(self._bucket, name, io.BytesIO(content), len(content), part_size=64 << 20)

    def read(self, key: str) -> bytes:
        with self._key("read", key) as name, self._client.get_object(self._bucket, name) as response:
            return response.read()

    def delete(self, key: str) -> None:
        with self._key("delete", key) as name:
            self._client.remove_object(self._bucket, name)

    def names(self, shelf: str) -> list[str]:
        with self._key("list", f"{shelf}/") as prefix:
            found = self._client.list_objects(self._bucket, prefix, recursive=True)
            return [str(entry.object_name).removeprefix(prefix) for entry in found]
