"""Which host, region and key an operator has named for a bucket, in its URL and in the environment."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import SplitResult, parse_qs, unquote, urlsplit

from edge_sdk.errors import StateError

URL_FORM = "the blob store's URL must look like https://KEY:SECRET@HOST/BUCKET[/PREFIX][?region=NAME]"

_DEFAULT_REGION = "us-east-1"
_REGION_VARIABLES = ("AWS_REGION", "AWS_DEFAULT_REGION")
_AMAZON_HOST = re.compile(
    r"(?:.+\.)?s3(?:-fips)?[.-](?:dualstack\.)?(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)\.(?:vpce\.)?amazonaws\.com(?:\.cn)?"
)


@dataclass(frozen=True)
class BucketAddress:
    scheme: str
    endpoint: str
    """The host, with its port if the URL has one."""
    region: str
    bucket: str
    prefix: str
    key: str = field(repr=False)
    secret: str = field(repr=False)
    session_token: str | None = field(repr=False)

    @classmethod
    def parse(cls, text: str, environment: Mapping[str, str]) -> "BucketAddress":
        try:
            url = urlsplit(text)
            bucket, _, prefix = url.path.strip("/").partition("/")
            if url.scheme not in ("http", "https") or not (url.hostname and bucket) or url.port == 0:
                raise ValueError
        except ValueError:
            raise StateError(URL_FORM) from None
        region = _region(url, environment)
        return cls(url.scheme, _endpoint(url, region), region, bucket, prefix, *_credentials(url, environment))


def _region(url: SplitResult, environment: Mapping[str, str]) -> str:
    """`?region=` takes the place of the environment's region. Either must agree with the one in the host's name."""
    named = [(f"?region={region}", region) for region in parse_qs(url.query).get("region", [])]
    if not named:
        named = [(f"{name}={region}", region) for name in _REGION_VARIABLES if (region := environment.get(name))][:1]
    if amazon := _AMAZON_HOST.fullmatch(url.hostname or ""):
        named.insert(0, (f"the host {url.hostname}", amazon["region"]))
    regions = {region for _, region in named}
    if len(regions) > 1:
        raise StateError(
            f"{' and '.join(source for source, _ in named)} name different regions for the blob store: "
            "give --database and --blobs, with the bucket's own region in both the URL's host and its ?region="
        )
    return regions.pop() if regions else _DEFAULT_REGION


def _endpoint(url: SplitResult, region: str) -> str:
    """Amazon's two older names for a region's endpoint become the current one."""
    endpoint = url.netloc.rpartition("@")[2].lower()
    if url.hostname in ("s3.amazonaws.com", f"s3-{region}.amazonaws.com"):
        return endpoint.replace(url.hostname, f"s3.{region}.amazonaws.com")
    return endpoint


def _credentials(url: SplitResult, environment: Mapping[str, str]) -> tuple[str, str, str | None]:
    """A session token belongs to the environment's key, and is never sent with another."""
    environment_key = environment.get("AWS_ACCESS_KEY_ID")
    key = unquote(url.username or "") or environment_key
    secret = unquote(url.password or "") or environment.get("AWS_SECRET_ACCESS_KEY")
    if not (key and secret):
        raise StateError(
            "the blob store needs a key: put it in the URL, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    return key, secret, environment.get("AWS_SESSION_TOKEN") if key == environment_key else None
