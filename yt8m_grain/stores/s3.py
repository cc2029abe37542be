"""S3, and the stores that speak its protocol. botocore finds the settings and signs requests."""

import base64
import contextlib
import hashlib
import math
import os
import ssl
import time
import urllib.parse
from collections.abc import Callable
from typing import IO, Any
from xml.etree import ElementTree

import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.exceptions
import botocore.session
import yarl

from yt8m_grain.errors import ExplainedError
from yt8m_grain.runtime import threads
from yt8m_grain.stores import client
from yt8m_grain.stores.client import Call, Reply, Route
from yt8m_grain.stores.policy import TransientError
from yt8m_grain.stores.renewal import Grant, Renewal
from yt8m_grain.stores.store import ANONYMOUS, Entry, Listing, Store, bucket_and_key, is_anonymous

_SIGN_IN = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run `aws configure`. For a "
    f"public bucket, set {ANONYMOUS}=1."
)
_PART_BYTES, _COPIED_PART_BYTES, _MOST_PARTS, _PARTS_AT_ONCE = 2**24, 2**30, 10_000, 4
# S3 accepts a signature for 15 minutes. It does not cover the range, so reads of a file share it.
_SIGNATURE_SECONDS = 120
_RETRIED_CODES = (b"RequestTimeout", b"BadDigest", b"IncompleteBody", b"RequestTimeTooSkewed")
_RENEWED_CODES = (b"ExpiredToken", b"TokenRefreshRequired", b"InvalidToken")


class S3Store(Store):
    """`s3://`. A call's target is `bucket/key?query`, already quoted."""

    is_writable = True

    def __init__(self) -> None:
        super().__init__()
        session = botocore.session.get_session()
        try:
            # An unsigned client resolves the endpoint and the region, and looks for no credentials.
            unsigned = botocore.config.Config(signature_version=botocore.UNSIGNED)
            settings = session.create_client("s3", config=unsigned).meta
        except (botocore.exceptions.BotoCoreError, ValueError) as error:
            raise ExplainedError(f"the AWS settings are wrong: {error}. Correct them.") from None
        self.endpoint = settings.endpoint_url.rstrip("/")
        self._region = "us-east-1" if settings.region_name == "aws-global" else settings.region_name
        self._regions: dict[str, str] = {}  # Of the buckets that have said that they are elsewhere.
        bundle = self.endpoint.startswith("https") and session.get_config_variable("ca_bundle")
        self._ssl = ssl.create_default_context(cafile=bundle) if bundle else True
        self._credentials: Any = None
        self._keys = None if is_anonymous() else Renewal(self._current_keys)
        self._signed: dict[str, Route] = {}
        self._signed_with: tuple[Any, int] = None, 0

    def _current_keys(self) -> Grant[Any]:
        """The keys that the AWS tools would use, or None. botocore renews them when due."""
        try:
            self._credentials = (
                self._credentials or botocore.session.get_session().get_credentials()
            )
            if self._credentials is None:
                return Grant(None, math.inf, math.inf)
            keys = self._credentials.get_frozen_credentials()
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise TransientError(f"the credentials cannot be renewed ({error})") from None
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError) as error:
            raise ExplainedError(f"the credentials cannot be had ({error}). {_SIGN_IN}") from None
        return Grant(keys, time.time() + 30, math.inf)

    async def route(self, call: Call) -> Route:
        keys = await self._keys.get() if self._keys else None
        if call.method != "GET":
            return self._sign(call, keys)
        period = keys, int(time.time() // _SIGNATURE_SECONDS)
        if period != self._signed_with:
            self._signed = {}
            self._signed_with = period
        if call.target not in self._signed:
            self._signed[call.target] = self._sign(call, keys)
        return self._signed[call.target]

    def _sign(self, call: Call, keys: Any) -> Route:
        bucket, _, rest = call.target.partition("/")
        region = self._regions.get(bucket, self._region)
        url = yarl.URL(f"{self._address(bucket, region)}/{rest}", encoded=True)
        request = botocore.awsrequest.AWSRequest(call.method, str(url), call.headers, call.body)
        if keys:
            botocore.auth.S3SigV4Auth(keys, "s3", region).add_auth(request)
        return Route(url, dict(request.headers), self._ssl)

    def _address(self, bucket: str, region: str) -> str:
        """A bucket's URL. Amazon wants its name in the host's, and other servers in the path."""
        amazons = "https://s3.amazonaws.com", f"https://s3.{self._region}.amazonaws.com"
        if self.endpoint not in amazons:
            return f"{self.endpoint}/{bucket}"
        host = f"s3.{region}.amazonaws.com"
        # The certificate does not cover a name that has dots.
        return f"https://{host}/{bucket}" if "." in bucket else f"https://{bucket}.{host}"

    def recovers(self, call: Call, route: Route, reply: Reply) -> bool:
        self._signed = {}
        bucket = call.target.partition("/")[0]
        region = reply.headers.get("x-amz-bucket-region", "")
        if region.replace("-", "").isalnum() and reply.status in (301, 307, 400):
            self._regions[bucket] = region
            return True
        if self._keys and (reply.status == 401 or any(c in reply.body for c in _RENEWED_CODES)):
            self._credentials = None
            self._keys.reject(lambda _: True)
            return True
        return any(code in reply.body for code in _RETRIED_CODES)

    def remedy(self, reply: Reply) -> str:
        if reply.status in (401, 403):
            return f"Check that this account has access to the bucket. {_SIGN_IN}"
        return "Check the path, AWS_DEFAULT_REGION and AWS_ENDPOINT_URL."

    def reading(self, path: str) -> Call:
        return Call(self, _target(path))

    def _xml(self, method: str, target: str, **options: Any) -> ElementTree.Element:
        reply = client.send(Call(self, target, method, check=_check_xml, **options))
        return ElementTree.fromstring(reply.body.strip())

    def entries(self, prefix: str, is_recursive: bool) -> Listing:
        bucket, key = bucket_and_key(prefix)
        query = {"list-type": "2", "prefix": key} | ({} if is_recursive else {"delimiter": "/"})
        found: Listing = {}
        while True:
            page = self._xml("GET", f"{bucket}/?{_query(query)}")
            for folder in page.iterfind("{*}CommonPrefixes"):
                found[_text(folder, "Prefix")[len(key) :]] = Entry(0, is_folder=True)
            for item in page.iterfind("{*}Contents"):
                entry = Entry(int(_text(item, "Size")), _text(item, "ETag"))
                found[_text(item, "Key")[len(key) :]] = entry
            query["continuation-token"] = _text(page, "NextContinuationToken")
            if not query["continuation-token"]:
                return found

    def upload(self, file: IO[bytes], size: int, path: str) -> None:
        def put(target: str, start: int, stop: int) -> str:
            body = os.pread(file.fileno(), stop - start, start)
            md5 = base64.b64encode(hashlib.md5(body, usedforsecurity=False).digest()).decode()
            headers = {"Content-MD5": md5, "Content-Type": "application/octet-stream"}
            return client.send(Call(self, target, "PUT", headers, body)).headers.get("ETag", "")

        self._in_parts(path, size, _PART_BYTES, put)

    def copy(self, source: str, target: str) -> None:
        size = self.stat(source).size

        def put(part: str, start: int, stop: int) -> str:
            headers = {"x-amz-copy-source": _target(source)}
            if stop - start < size:
                headers["x-amz-copy-source-range"] = f"bytes={start}-{stop - 1}"
            return _text(self._xml("PUT", part, headers=headers, body=b""), "ETag")

        self._in_parts(target, size, _COPIED_PART_BYTES, put)

    def _in_parts(
        self, path: str, size: int, part_bytes: int, put: Callable[[str, int, int], str]
    ) -> None:
        """Makes a file with `put(target, start, stop)`, which gives the ETag of a part."""
        if size <= part_bytes:
            put(_target(path), 0, size)
            return
        part_bytes = max(part_bytes, -(-size // _MOST_PARTS))
        upload_id = _text(self._xml("POST", f"{_target(path)}?uploads=", body=b""), "UploadId")
        upload = f"{_target(path)}?{_query({'uploadId': upload_id})}"

        def put_part(number: int) -> str:
            start = (number - 1) * part_bytes
            etag = put(f"{upload}&partNumber={number}", start, min(start + part_bytes, size))
            return f"<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>"

        try:
            parts = threads.overlap(put_part, range(1, -(-size // part_bytes) + 1), _PARTS_AT_ONCE)
            body = f"<CompleteMultipartUpload>{''.join(parts)}</CompleteMultipartUpload>"
            self._xml("POST", upload, body=body.encode())
        except OSError:
            with contextlib.suppress(OSError):  # Parts that are left behind would cost money.
                client.send(Call(self, upload, "DELETE"))
            raise

    def remove(self, path: str) -> None:
        client.send(Call(self, _target(path), "DELETE"))


def _target(path: str) -> str:
    bucket, key = bucket_and_key(path)
    return f"{bucket}/{urllib.parse.quote(key)}"


def _query(parameters: dict[str, str]) -> str:
    return urllib.parse.urlencode(parameters, quote_via=urllib.parse.quote)


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext("{*}" + tag, "")


def _check_xml(reply: Reply) -> None:
    """Notices a failure in the body, where S3 reports that of a long operation with status 200."""
    try:
        root = ElementTree.fromstring(reply.body.strip())
    except ElementTree.ParseError:
        raise TransientError("its reply is not XML") from None
    if root.tag.endswith("Error"):
        raise TransientError(_text(root, "Message"))
