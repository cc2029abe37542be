"""Cloud Storage, through its JSON API, which is the one that its emulators speak."""

import base64
import datetime
import functools
import hashlib
import json
import math
import os
import urllib.parse
from typing import IO, Any

import yarl

from yt8m_grain.errors import ExplainedError, missing_extra
from yt8m_grain.stores import client
from yt8m_grain.stores.client import Call, Reply, Route
from yt8m_grain.stores.policy import TransientError
from yt8m_grain.stores.renewal import Grant, Renewal
from yt8m_grain.stores.store import ANONYMOUS, Entry, Listing, Store, bucket_and_key, is_anonymous

BILLING_PROJECT = "YT8M_GRAIN_BILLING_PROJECT"
_GOOGLE = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.full_control"
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. For a "
    f"public bucket, set {ANONYMOUS}=1."
)
_PART_BYTES = 2**24
_RENEW_EARLY_SECONDS = 200
_BYTES = {"Content-Type": "application/octet-stream"}


class GoogleStore(Store):
    """`gs://`. With STORAGE_EMULATOR_HOST, all requests go there and no credentials are sought."""

    is_writable = holds_runs = True

    def __init__(self) -> None:
        super().__init__()
        emulator = os.environ.get("STORAGE_EMULATOR_HOST", "").strip().rstrip("/")
        self.endpoint = emulator or _GOOGLE
        if "://" not in self.endpoint:
            self.endpoint = f"http://{emulator}"
        project = os.environ.get(BILLING_PROJECT)
        self._headers = {"x-goog-user-project": project} if project else {}
        self._credentials = None if emulator or is_anonymous() else _default_credentials()
        self._token = Renewal(self._new_token) if self._credentials else None

    async def route(self, call: Call) -> Route:
        headers = self._headers
        if self._token:
            headers = headers | {"Authorization": f"Bearer {await self._token.get()}"}
        return Route(_encoded(call.target), headers)

    def _new_token(self) -> Grant[str]:
        import google.auth.transport.requests
        from google.auth.exceptions import GoogleAuthError, TransportError

        credentials: Any = self._credentials
        request = functools.partial(google.auth.transport.requests.Request(), timeout=15)
        try:
            credentials.refresh(request)
        except GoogleAuthError as error:
            message = f"the credentials cannot be renewed ({error})"
            is_of_network = any(isinstance(e, TransportError) for e in (error, error.__cause__))
            if is_of_network or error.retryable:
                raise TransientError(message) from None
            raise ExplainedError(f"{message}. {_SIGN_IN}") from None
        expiry = credentials.expiry
        expires_at = expiry.replace(tzinfo=datetime.UTC).timestamp() if expiry else math.inf
        return Grant(credentials.token, expires_at - _RENEW_EARLY_SECONDS, expires_at)

    def recovers(self, call: Call, route: Route, reply: Reply) -> bool:
        if reply.status != 401 or not self._token:
            return False
        self._token.reject(lambda token: route.headers["Authorization"] == f"Bearer {token}")
        return True

    def remedy(self, reply: Reply) -> str:
        if b"requester pays" in reply.body.lower() or b"userproject" in reply.body.lower():
            return f"The bucket is requester pays: set {BILLING_PROJECT} to the project that pays."
        if reply.status in (401, 403):
            return f"Check that this account has access to the bucket. {_SIGN_IN}"
        return "Check the path."

    def reading(self, path: str) -> Call:
        bucket, key = bucket_and_key(path)
        return Call(self, f"{self.endpoint}/{bucket}/{urllib.parse.quote(key)}")

    def _json(self, method: str, resource: str, **query: str) -> Any:
        url = f"{self.endpoint}/storage/v1/{resource}?{urllib.parse.urlencode(query)}"
        call = Call(self, url.rstrip("?"), method, check=_check_json)
        return json.loads(client.send(call).body or b"{}")

    def stat(self, path: str) -> Entry:
        return _entry(self._json("GET", _object(path)))

    def entries(self, prefix: str, is_recursive: bool) -> Listing:
        bucket, key = bucket_and_key(prefix)
        query = {"prefix": key} if is_recursive else {"prefix": key, "delimiter": "/"}
        found: Listing = {}
        while True:
            page = self._json("GET", f"b/{bucket}/o", **query)
            found |= {
                name[len(key) :]: Entry(0, is_folder=True) for name in page.get("prefixes", ())
            }
            found |= {item["name"][len(key) :]: _entry(item) for item in page.get("items", ())}
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def upload(self, file: IO[bytes], size: int, path: str) -> None:
        digest = hashlib.md5(usedforsecurity=False)
        for part in iter(lambda: file.read(_PART_BYTES), b""):
            digest.update(part)
        md5 = base64.b64encode(digest.digest()).decode()
        for _ in range(2):
            stored = json.loads(self._upload(file, size, path, md5).body)
            if stored.get("md5Hash", md5) == md5 and int(stored["size"]) == size:
                return
        self.remove(path)
        raise ExplainedError(f"{path} was damaged on its way to the bucket.")

    def _upload(self, file: IO[bytes], size: int, path: str, md5: str) -> Reply:
        """Sends a small file in one request, and a large one in parts."""
        bucket, key = bucket_and_key(path)
        url = f"{self.endpoint}/upload/storage/v1/b/{bucket}/o?name={_quoted(key)}&uploadType="
        last_headers = _BYTES | {"X-Goog-Hash": f"md5={md5}"}
        file.seek(0)
        if 0 < size <= _PART_BYTES:
            return client.send(Call(self, url + "media", "POST", last_headers, file.read()))
        session = client.send(Call(self, url + "resumable", "POST", body=b"")).headers["Location"]
        start = 0
        while True:
            file.seek(start)
            part = file.read(_PART_BYTES)
            stop = start + len(part)
            span = f"{start}-{stop - 1}" if part else "*"
            headers = last_headers if stop == size else _BYTES
            headers = headers | {"Content-Range": f"bytes {span}/{size}"}
            check = functools.partial(_check_advanced, start)
            reply = client.send(Call(self, session, "PUT", headers, part, check=check))
            if reply.status != 308:
                return reply
            start = _stored_bytes(reply)

    def copy(self, source: str, target: str) -> None:
        resource = f"{_object(source)}/rewriteTo/{_object(target)}"
        progress = self._json("POST", resource)
        while not progress["done"]:
            progress = self._json("POST", resource, rewriteToken=progress["rewriteToken"])

    def remove(self, path: str) -> None:
        self._json("DELETE", _object(path))


@functools.lru_cache(maxsize=8192)
def _encoded(url: str) -> yarl.URL:
    return yarl.URL(url, encoded=True)


def _quoted(key: str) -> str:
    return urllib.parse.quote(key, safe="")


def _object(path: str) -> str:
    bucket, key = bucket_and_key(path)
    return f"b/{bucket}/o/{_quoted(key)}"


def _entry(item: dict[str, Any]) -> Entry:
    return Entry(int(item["size"]), str(item.get("generation")))


def _check_json(reply: Reply) -> None:
    try:
        json.loads(reply.body or b"{}")
    except ValueError:
        raise TransientError("its reply is not JSON") from None


def _stored_bytes(reply: Reply) -> int:
    """How much of an unfinished upload the server has."""
    return int(reply.headers["Range"].rpartition("-")[2]) + 1 if "Range" in reply.headers else 0


def _check_advanced(start: int, reply: Reply) -> None:
    if reply.status == 308 and _stored_bytes(reply) <= start:
        raise TransientError("the server kept nothing of a part of the upload")


def _default_credentials() -> Any:
    """Google's application default credentials, or None if there are none."""
    try:
        import google.auth
    except ImportError as error:
        raise missing_extra("Reaching Cloud Storage", "gcs", error) from None
    try:
        return google.auth.default(scopes=[_SCOPE])[0]
    except google.auth.exceptions.DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise ExplainedError(f"{error} {_SIGN_IN}") from None
        return None  # A public bucket needs none.
