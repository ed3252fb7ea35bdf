"""Rate limit, retry and timeout settings of HTTP requests."""

from pydantic import PositiveFloat, PositiveInt

from primafacie.config.base import BaseConfig


class NetworkConfig(BaseConfig):
    """The section `network`. Its fields are keyword arguments of `HttpClient`."""

    requests_per_second: PositiveFloat = 1
    """The maximum request rate for a server. The Met blocks clients well below its documented limit."""
    attempts: PositiveInt = 8
    """The maximum number of attempts for each request before the job fails."""
    backoff_seconds: PositiveFloat = 5
    """The delay after the first failure. It doubles with each retry, and `Retry-After` can extend it."""
    timeout_seconds: PositiveFloat = 60
    """The timeout of each request."""
    contact: str | None = None
    """Your e-mail address or project page, sent in the User-Agent as Wikidata's policy requires."""
