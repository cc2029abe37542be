"""Where requests for `gs://` go and who signs them. Every bucket client takes both from here."""

import functools
import os
import random
from typing import Any, NamedTuple

from yt8m_grain.errors import ExplainedError, missing_extra

# A bucket that has not answered any request for this long is given up.
STALL_SECONDS = 60.0
ANONYMOUS, BILLING_PROJECT = "YT8M_GRAIN_ANONYMOUS", "YT8M_GRAIN_BILLING_PROJECT"
_GOOGLE = "https://storage.googleapis.com"
_SCOPE = "https://www.googleapis.com/auth/devstorage.full_control"
_SIGN_IN = (
    "Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS. For a "
    f"public bucket, set {ANONYMOUS}=1."
)


class Access(NamedTuple):
    endpoint: str
    is_anonymous: bool  # If so, nothing looks for credentials.
    billing_project: str | None

    def credentials(self) -> Any:
        """Google's application default credentials, or None to send unsigned requests."""
        return None if self.is_anonymous else _default_credentials()

    def headers(self) -> dict[str, str]:
        """The headers of a request. This renews the access token when it is about to expire."""
        headers = {"x-goog-user-project": self.billing_project} if self.billing_project else {}
        if credentials := self.credentials():
            if not credentials.valid:
                _refresh(credentials)
            headers["authorization"] = f"Bearer {credentials.token}"
        return headers


def resolve() -> Access:
    """The settings that the environment asks for. This sends no request."""
    project = os.environ.get(BILLING_PROJECT) or None
    if host := os.environ.get("STORAGE_EMULATOR_HOST", "").strip().rstrip("/"):
        return Access(host if "://" in host else f"http://{host}", True, project)
    is_anonymous = os.environ.get(ANONYMOUS, "").lower() not in ("", "0", "false", "no")
    return Access(_GOOGLE, is_anonymous, project)


@functools.cache
def _default_credentials() -> Any:
    try:
        import google.auth
    except ImportError as error:
        raise missing_extra("Reading a bucket", "gcs", error) from None
    try:
        return google.auth.default(scopes=[_SCOPE])[0]
    except google.auth.exceptions.DefaultCredentialsError as error:
        if os.environ.get("GOOGLE_APPLICATION_CREDENTIALS"):
            raise ExplainedError(f"{error} {_SIGN_IN}") from None
        return None  # A public bucket needs none.


def _refresh(credentials: Any) -> None:
    import google.auth.transport.requests

    try:
        credentials.refresh(functools.partial(google.auth.transport.requests.Request(), timeout=15))
    except google.auth.exceptions.GoogleAuthError as error:
        raise ExplainedError(f"the credentials cannot be renewed ({error}). {_SIGN_IN}") from None


def refusal(status: int | None, text: str) -> ExplainedError:
    """The error for an answer that asking again would not change."""
    remedy = "Check the path."
    if "requester pays" in text.lower() or "userproject" in text.lower():
        remedy = f"The bucket is requester pays: set {BILLING_PROJECT} to the project that pays."
    elif status in (401, 403):
        remedy = f"Check that this account has access to the bucket. {_SIGN_IN}"
    error = ExplainedError(f"the request was refused ({text}). {remedy}")
    error.status = status
    return error


def back_off(failures: int) -> float:
    """The seconds to wait before the next attempt."""
    return min(0.05 * 2**failures, 8) * random.uniform(0.5, 1)


def stalled(last_failure: str) -> ExplainedError:
    return ExplainedError(
        f"the storage has not answered with data for {STALL_SECONDS:.0f} seconds "
        f"({last_failure}). Check the network and the service, then try again."
    )
