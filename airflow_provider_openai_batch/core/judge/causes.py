"""Why an attempt at a row ended as it did."""

from enum import IntEnum


class Cause(IntEnum):
    """Stored in the workspace by value, so values never change."""

    OK = 0
    REJECTED = 1
    """The service refused the request itself: a 4xx that will come again."""
    PASSING = 2
    """A 5xx, 408, 409, a rate limit, a request time-out, or a line that is missing or unreadable."""
    EXPIRED = 3
    CANCELLED = 4
    NO_CREDIT = 5
    REFUSED = 6
    """The model refused, or a content filter fired."""
    CUT_SHORT = 7
    MISFIT = 8
    """Billed, but empty or not fitting the schema."""
    SKIPPED = 9
    UNSENDABLE = 10
    """Failed before upload."""


STATUSES = ("ok", "failed", "refused", "invalid", "skipped", "cancelled")

STATUS_OF = {
    Cause.OK: "ok",
    Cause.REJECTED: "failed",
    Cause.PASSING: "failed",
    Cause.EXPIRED: "failed",
    Cause.CANCELLED: "cancelled",
    Cause.NO_CREDIT: "failed",
    Cause.REFUSED: "refused",
    Cause.CUT_SHORT: "invalid",
    Cause.MISFIT: "invalid",
    Cause.SKIPPED: "skipped",
    Cause.UNSENDABLE: "failed",
}

STOPPED = (Cause.CANCELLED, Cause.NO_CREDIT)
"""These rows are sent again when the job is resumed."""
UNRUN = (Cause.EXPIRED, *STOPPED)
"""These use no attempt."""
