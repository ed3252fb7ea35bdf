"""HTTP client with rate limiting, exponential backoff and `Retry-After` support."""

import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_attempt, wait_exponential

from primafacie import __version__
from primafacie.errors import UserError
from primafacie.urls import redact_url

TRANSIENT_STATUSES = frozenset({403, 408, 429, *range(500, 600)})
_MAX_BACKOFF_SECONDS = 600
_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
log = logging.getLogger(__name__)


class TransientError(Exception):
    """A failure that is retried. `parse_response` raises it for a response with invalid content."""

    def __init__(self, message: str, retry_after: float = 0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class RetriesExhaustedError(UserError):
    """Every attempt failed. `has_response` is true if the last one got a response with invalid content."""

    def __init__(self, message: str, *, has_response: bool) -> None:
        super().__init__(message)
        self.has_response = has_response


def check_offline_mode(request: httpx.Request) -> None:
    """Raise `UserError` if PRIMAFACIE_OFFLINE is set and the request's host is not loopback."""
    if os.environ.get("PRIMAFACIE_OFFLINE", "0") not in ("", "0") and request.url.host not in _LOOPBACK_HOSTS:
        raise UserError(
            f"{redact_url(request.url)} is not in the store, and PRIMAFACIE_OFFLINE is set. "
            "Unset it to fetch."
        )


def parse_retry_after(response: httpx.Response) -> float:
    """Return the `Retry-After` header, a number or an HTTP date, in seconds; 0 if absent or invalid."""
    value = response.headers.get("Retry-After", "0")
    try:
        seconds = (
            float(value)
            if ":" not in value
            else (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds()
        )
    except TypeError, ValueError:
        return 0
    return seconds if math.isfinite(seconds) else 0


class _RateLimiter:
    """Enforces a minimum interval between the requests of all threads, and blocks them during a pause."""

    def __init__(self, interval_seconds: float) -> None:
        self._interval_seconds = interval_seconds
        self._lock = threading.Lock()
        self._next_request_time = self._resume_time = 0.0

    def pause_requests(self, seconds: float) -> None:
        with self._lock:
            self._resume_time = max(self._resume_time, time.monotonic() + seconds)

    def wait_for_resume(self, _: httpx.Request | None = None) -> None:
        while (delay := self._resume_time - time.monotonic()) > 0:
            time.sleep(delay)

    def wait_for_slot(self) -> None:
        # A pause can begin during a sleep, so the deadline is read again after each.
        while True:
            with self._lock:
                now = time.monotonic()
                if (delay := max(self._next_request_time, self._resume_time) - now) <= 0:
                    self._next_request_time = now + self._interval_seconds
                    return
            time.sleep(delay)


class HttpClient:
    """A thread-safe HTTP client. The rate limit and backoff pauses apply to all threads that share it.

    Args:
        requests_per_second: The maximum request rate.
        attempts: The maximum number of attempts for each request.
        backoff_seconds: The delay after the first failure, which doubles with each further one.
        timeout_seconds: The timeout of each attempt.
        contact: An e-mail address or URL for the User-Agent header.
        headers: Additional headers of every request.
        transient_statuses: The HTTP status codes that are retried.
    """

    def __init__(
        self,
        *,
        requests_per_second: float,
        attempts: int,
        backoff_seconds: float,
        timeout_seconds: float,
        contact: str | None = None,
        headers: Mapping[str, str] | None = None,
        transient_statuses: Collection[int] = TRANSIENT_STATUSES,
    ) -> None:
        self.attempts, self._transient_statuses = attempts, transient_statuses
        self._get_backoff = wait_exponential(backoff_seconds, max=_MAX_BACKOFF_SECONDS)
        user_agent = f"primafacie/{__version__} (model audit; {contact or 'no contact given'})"
        self._limiter = _RateLimiter(1 / requests_per_second)
        self._http = httpx.Client(
            headers={"User-Agent": user_agent, **(headers or {})},
            timeout=timeout_seconds,
            follow_redirects=True,
            # The hooks also run before each redirect.
            event_hooks={"request": [check_offline_mode, self._limiter.wait_for_resume]},
        )
        weakref.finalize(self, self._http.close)

    def _schedule_retry(self, state: RetryCallState) -> float:
        """Return the delay before the next attempt, and pause the other threads for as long."""
        error = state.outcome.exception() if state.outcome else None
        pause = max(self._get_backoff(state), getattr(error, "retry_after", 0))
        if state.attempt_number < self.attempts:
            self._limiter.pause_requests(pause)
            log.info("%s; trying again in %.0f s", error, pause)
        return pause

    def request[T](
        self, method: str, url: str, parse_response: Callable[[httpx.Response], T], **options: Any
    ) -> T:
        """Send a request, with retries, and return the parsed response.

        Args:
            method: The HTTP method.
            url: The URL, which is redacted in messages.
            parse_response: Called with each response whose status is not transient, including 404.
                It may raise `TransientError` to retry.
            **options: Arguments of `httpx.Client.request`.

        Raises:
            RetriesExhaustedError: All `attempts` failed.
            UserError: `url` is invalid, or offline mode forbids its host.
        """
        has_response = False

        def send_request() -> T:
            nonlocal has_response
            has_response = False
            self._limiter.wait_for_slot()
            try:
                response = self._http.request(method, url, **options)
            except httpx.InvalidURL:
                raise UserError(f"{redact_url(url)} is not a valid URL. Correct it.") from None
            except httpx.RequestError as error:
                raise TransientError(f"{type(error).__name__} from {httpx.URL(url).host}") from None
            if response.status_code in self._transient_statuses:
                # Other threads must wait even if this was the last attempt of this request.
                self._limiter.pause_requests(parse_retry_after(response))
                raise TransientError(
                    f"HTTP {response.status_code} from {response.url.host}", parse_retry_after(response)
                )
            has_response = True
            return parse_response(response)

        retrying = Retrying(
            retry=retry_if_exception_type(TransientError),
            stop=stop_after_attempt(self.attempts),
            wait=self._schedule_retry,
            reraise=True,
        )
        try:
            return retrying(send_request)
        except TransientError as error:
            raise RetriesExhaustedError(
                f"{redact_url(url)} failed {self.attempts} times, last with: {error}. "
                "Completed requests are cached. Run again later, or lower requests_per_second.",
                has_response=has_response,
            ) from None
