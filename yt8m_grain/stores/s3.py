"""S3 and the stores that speak its protocol, with the settings and keys that botocore finds."""

import contextlib
import functools
import re
import time
import urllib.parse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import botocore.config
import botocore.credentials
import botocore.exceptions
import botocore.session
import obstore.store

from yt8m_grain.errors import ExplainedError
from yt8m_grain.stores import loop
from yt8m_grain.stores.bucket import ANONYMOUS, Bucket, Grant, bucket_and_key, is_anonymous
from yt8m_grain.stores.failures import RefusedError, TransientError

_SIGN_IN = (
    "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY or AWS_PROFILE, or run `aws configure`. For a "
    f"public bucket, set {ANONYMOUS}=1."
)
_TRANSIENT_CODES = re.compile("RequestTimeout|BadDigest|IncompleteBody|SHA256Mismatch")
# botocore does not say when keys expire, only whether they will outlast some seconds.
_LIFETIMES = (600, 60, 10, 1)
# An unsigned client resolves the settings, and looks for no credentials.
_UNSIGNED = botocore.config.Config(
    signature_version=botocore.UNSIGNED, connect_timeout=10, read_timeout=10
)
_BOTOCORE_ERRORS = botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError


class S3Store(Bucket):
    """`s3://`."""

    def __init__(self) -> None:
        super().__init__()
        session = botocore.session.get_session()
        self._settings = functools.cache(
            lambda region: session.create_client("s3", region, config=_UNSIGNED)
        )
        try:
            region = self._settings(None).meta.region_name
            bundle = session.get_config_variable("ca_bundle")
            self._trusted = {"root_certificate": Path(bundle).read_bytes()} if bundle else {}
        except (botocore.exceptions.BotoCoreError, ValueError, OSError) as error:
            raise ExplainedError(f"the AWS settings are wrong: {error}. Correct them.") from None
        self._usual_region = "us-east-1" if region == "aws-global" else region
        # The buckets that have turned out to be elsewhere, and the time of the latest such news.
        self._regions: dict[str, str] = {}
        self._moved_at = 0.0
        self._is_anonymous = is_anonymous()
        self._found: Any = None

    def _region(self, bucket: str) -> str:
        return self._regions.get(bucket, self._usual_region)

    def _is_virtual(self, bucket: str) -> bool:
        """Whether the bucket's name goes in the host's, as Amazon wants, and not in the path."""
        settings = self._settings(self._region(bucket)).meta
        style = (settings.config.s3 or {}).get("addressing_style", "auto")
        if style != "auto":
            return style == "virtual"
        # Amazon's certificate does not cover a name that has dots.
        return settings.endpoint_url.endswith(".amazonaws.com") and "." not in bucket

    def _address(self, bucket: str) -> str:
        endpoint = self._settings(self._region(bucket)).meta.endpoint_url.rstrip("/")
        if not self._is_virtual(bucket):
            return endpoint
        url = urllib.parse.urlsplit(endpoint)
        return url._replace(netloc=f"{bucket}.{url.netloc}").geturl()

    def _make_client(
        self, bucket: str, is_signed: bool, provider: Callable[[], Any], options: Any, retries: Any
    ) -> Any:
        config: Any = {
            # Of obstore's two settings for the endpoint, the environment cannot override this one.
            "aws_endpoint_url_s3": self._address(bucket),
            "virtual_hosted_style_request": self._is_virtual(bucket),
            "region": self._region(bucket),
            "skip_signature": not is_signed,
            "disable_bulk_delete": True,  # Not every service has that call.
        }
        return obstore.store.S3Store(
            bucket,
            config=config,
            credential_provider=provider,
            client_options=options | self._trusted,
            retry_config=retries,
        )

    def _grant(self, looks_again: bool) -> Grant:
        """The keys that the AWS tools would use. botocore renews them when they are due."""
        try:
            if not self._is_anonymous and (looks_again or self._found is None):
                self._found = botocore.session.get_session().get_credentials()
            if self._found is None:
                return Grant({})
            keys = self._found.get_frozen_credentials()
        except (botocore.exceptions.ConnectionError, botocore.exceptions.HTTPClientError) as error:
            raise TransientError(f"the credentials cannot be renewed ({error})") from None
        except (*_BOTOCORE_ERRORS, RuntimeError) as error:
            raise ExplainedError(f"the credentials cannot be had ({error}). {_SIGN_IN}") from None
        secret = {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
        }
        if not isinstance(self._found, botocore.credentials.RefreshableCredentials):
            return Grant(secret)
        lifetime = next((s for s in _LIFETIMES if not self._found.refresh_needed(s)), 0)
        return Grant(secret, time.time() + lifetime / 2, time.time() + lifetime)

    async def _recover(self, path: str, refusal: RefusedError, sent_at: float) -> bool:
        if _TRANSIENT_CODES.search(refusal.text):
            return True
        bucket = bucket_and_key(path)[0]
        if refusal.status in (301, 307, 400) and self._moved_at < sent_at:
            named = re.search(r"<Region>([\w-]+)</Region>", refusal.text)
            region = named[1] if named else await loop.in_thread(self._ask_region, bucket)
            if region != self._region(bucket):
                self._regions[bucket] = region
                self._moved_at = time.monotonic()
        if self._moved_at >= sent_at:
            return True
        # Expired keys give a HEAD request a bare 400.
        return refusal.status in (400, 401, 403) and await self._credentials.replace(sent_at)

    def _ask_region(self, bucket: str) -> str:
        """The bucket's region, which S3 names in a header even if it refuses the request."""
        region = self._region(bucket)
        reply = {}
        with contextlib.suppress(botocore.exceptions.BotoCoreError):
            try:
                reply = self._settings(region).head_bucket(Bucket=bucket)
            except botocore.exceptions.ClientError as error:
                reply = error.response
        headers = reply.get("ResponseMetadata", {}).get("HTTPHeaders", {})
        return headers.get("x-amz-bucket-region", region)

    def _remedy(self, refusal: RefusedError) -> str:
        if refusal.status in (401, 403):
            return f"Check that this account has access to the bucket. {_SIGN_IN}"
        return "Check the path, AWS_DEFAULT_REGION and AWS_ENDPOINT_URL, and the keys' expiry."
