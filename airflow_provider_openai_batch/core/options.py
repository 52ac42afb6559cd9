"""The arguments that `run_job`, the task group and the operators share."""

from __future__ import annotations

import difflib
from collections.abc import Mapping
from datetime import timedelta
from typing import Annotated, Any

import msgspec

from airflow_provider_openai_batch.core.count.prices import Price
from airflow_provider_openai_batch.errors import ConfigurationError

Count = Annotated[int, msgspec.Meta(ge=1)]
Seconds = Annotated[float, msgspec.Meta(gt=0)]
Dollars = Annotated[float, msgspec.Meta(ge=0, le=1e12)]


class Options(msgspec.Struct, frozen=True, omit_defaults=True):
    """Each is described in `docs/reference.md`."""

    key: tuple[str, ...] = ()
    keep_columns: tuple[str, ...] | None = None
    answer_prefix: str = ""
    skip_rows: Annotated[int, msgspec.Meta(ge=0)] | None = None
    encoding: str = "utf-8"
    delimiter: str | None = None
    sheet: str | None = None

    max_attempts: Count = 3
    max_failed_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    max_output_tokens_ceiling: Count | None = None

    enqueued_token_limit: Count | None = None
    max_cap_share: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    priority: int = 0
    max_requests_per_shard: Count | None = None
    max_bytes_per_shard: Count | None = None
    max_batches_in_flight: Count | None = None

    resend_stragglers: bool = True
    poll_interval: Seconds = 30.0
    max_poll_interval: Seconds = 300.0
    doubt_seconds: Seconds = 600.0
    timeout: Seconds | None = None

    max_cost: Dollars | None = None
    price: Price | None = None
    pilot_rows: Annotated[int, msgspec.Meta(ge=0)] = 0
    reuse_answers: bool = False
    reuse_max_age: Seconds | None = None
    pay_again: bool = False

    def updated(self, given: Mapping[str, Any]) -> Options:
        """With the given values, coerced from text where a template made them text. `None` changes nothing."""
        refuse_unknown(given)
        values = {name: _plain(name, value) for name, value in given.items() if not _left_out(name, value)}
        try:
            options = msgspec.convert(msgspec.to_builtins(self) | values, Options, strict=False)
        except msgspec.ValidationError as error:
            raise ConfigurationError(f"Bad argument: {str(error).replace('$.', '')}. Nothing was sent.") from None
        if "poll_interval" in values and "max_poll_interval" not in values:  # The longest pause follows the first.
            longest = max(options.poll_interval, min(10 * options.poll_interval, self.max_poll_interval))
            return msgspec.structs.replace(options, max_poll_interval=longest)
        return options

    @property
    def doubt(self) -> float:
        """No claim or create can be made good in less than a second."""
        return max(self.doubt_seconds, 1.0)

    def pause(self, tries: int) -> float:
        """Seconds to wait after `tries` looks that brought no news."""
        return min(self.poll_interval * 1.5 ** min(tries, 60), self.max_poll_interval)

    def allowed_failures(self, rows: int) -> int:
        if self.max_failed_ratio is not None:
            return int(self.max_failed_ratio * rows + 1e-9)
        return max(0, min(max(rows // 100, 5), (rows - 1) // 2))


OPTION_NAMES = Options.__struct_fields__


def refuse_unknown(given: Mapping[str, Any]) -> None:
    for name in given:
        if name not in OPTION_NAMES:
            close = difflib.get_close_matches(name, OPTION_NAMES, 1)
            raise ConfigurationError(f"Unknown argument `{name}`." + (f" Did you mean `{close[0]}`?" if close else ""))


def is_unset(value: Any) -> bool:
    """A template renders an empty form field as nothing, or as the word `None`."""
    return value is None or (isinstance(value, str) and value in ("", "None"))


def _left_out(name: str, value: Any) -> bool:
    return value is None if name == "answer_prefix" else is_unset(value)


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Price):
        return msgspec.to_builtins(value)
    if name in ("key", "keep_columns") and isinstance(value, str):
        return [value]
    return value.item() if hasattr(value, "dtype") and not value.shape else value
