"""The ways in which an attempt at a request fails, whichever library made it."""

import errno
import http.client
import os
import re

import obstore.exceptions

from yt8m_grain.errors import ExplainedError, explained

NO_RANGES = (
    "the server does not send the range of the file that was asked for, with its length. Use a "
    "server that answers Range requests in full, and store the file without Content-Encoding."
)
ENCODED = (
    "the server compresses its replies (Content-Encoding), which hides the file's size and its "
    "ranges. Store the file without Content-Encoding, or turn the server's compression off."
)
# obstore gives the status and the cause only as text.
_STATUS = re.compile(r"status code: (\d{3})[^:]*:(.*)", re.DOTALL)
_BAD_RANGE = re.compile(r"non-partial|Requested \d+\.\.\d+, got|Content-(Length|Range)")
_SYSTEM_CAUSE = re.compile(r'(?:message|error): "(.+)"|(TimedOut)')
_BAD_CERTIFICATE = re.compile(r"InvalidCertificate\(\s*\w+|CERTIFICATE_VERIFY_FAILED[^(]*")


class TransientError(Exception):
    """A failure that a later attempt may not meet."""


class BadReplyError(TransientError):
    """A reply that is not what was asked for. If a few in a row are like it, `final` is raised."""

    def __init__(self, final: OSError) -> None:
        super().__init__(str(final))
        self.final = final


class RefusedError(Exception):
    """A reply whose status is not a success."""

    def __init__(self, status: int, text: str) -> None:
        self.status = status
        self.text = " ".join(text.split())[:600]
        super().__init__(f"status {status} {self.text}".strip())


def cut_short() -> BadReplyError:
    return BadReplyError(FileNotFoundError("the file is cut short"))


def of_obstore(error: Exception) -> Exception:
    """One of the failures above, or an `OSError`, for an error of obstore's."""
    summary, _, details = str(error).partition("\n\nDebug source:")
    if re.match("Could not parse path|Encountered object with invalid path", summary):
        return ExplainedError(f"{summary}. Rename it, with no empty, . or .. part in its name.")
    if not isinstance(error, obstore.exceptions.BaseError | FileNotFoundError) or not details:
        return error
    refusal = _STATUS.search(summary)
    if refusal:
        return RefusedError(int(refusal[1]), refusal[2])
    if "redirect without LOCATION" in summary:
        return RefusedError(301, "")
    if _BAD_RANGE.search(summary):
        return BadReplyError(ExplainedError(NO_RANGES))
    if "HTTP error" not in summary:
        return BadReplyError(ExplainedError(f"{summary}. Check that the address is of a store."))
    cause = _SYSTEM_CAUSE.search(details)
    return _of_connection(cause[1] or cause[2] if cause else summary, details)


def of_urllib(error: Exception) -> Exception:
    """As `of_obstore`, for an error of the standard library's client."""
    if isinstance(error, http.client.InvalidURL | UnicodeError):
        return ExplainedError(f"the address does not work ({type(error).__name__}). Check it.")
    is_ours = isinstance(error, ExplainedError)
    if is_ours or not isinstance(error, OSError | EOFError | http.client.HTTPException):
        return error
    return _of_connection(str(error) or type(error).__name__, str(error))


def _of_connection(cause: str, details: str) -> Exception:
    certificate = _BAD_CERTIFICATE.search(details)
    if certificate:
        reason = " ".join(re.findall(r"\w+", certificate[0]))
        return ExplainedError(
            f"the server's certificate is not trusted ({reason}). For a CA of your own, set "
            "SSL_CERT_FILE."
        )
    if os.strerror(errno.EMFILE) in details:
        return ExplainedError(explained(OSError(errno.EMFILE, os.strerror(errno.EMFILE))))
    return TransientError(cause)
