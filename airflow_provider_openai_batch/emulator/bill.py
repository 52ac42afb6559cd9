"""What the service would charge, worked out with none of the job's own cost logic."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import lru_cache
from typing import Any

import msgspec

from airflow_provider_openai_batch.emulator.settings import Settings


class Usage(msgspec.Struct, frozen=True, gc=False):
    """Input includes cached tokens, and output includes reasoning tokens."""

    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: Usage) -> Usage:
        return Usage(*map(int.__add__, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))

    def as_json(self, read: str = "input", written: str = "output") -> dict[str, Any]:
        return {
            f"{read}_tokens": self.input_tokens,
            f"{read}_tokens_details": {"cached_tokens": self.cached_tokens},
            f"{written}_tokens": self.output_tokens,
            f"{written}_tokens_details": {"reasoning_tokens": self.reasoning_tokens},
            "total_tokens": self.input_tokens + self.output_tokens,
        }


class Entry(msgspec.Struct, frozen=True, gc=False):
    """One billed request."""

    batch_id: str
    custom_id: str
    model: str
    digest: bytes
    """Of the whole body."""
    usage: Usage
    outcome: str
    """`ok`, or what makes the answer unusable."""
    at: float

    @property
    def usable(self) -> bool:
        return self.outcome == "ok"


class _Price(msgspec.Struct):
    input: float
    output: float = 0.0
    cached_input: float | None = None


class Bill:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.entries: list[Entry] = []

    def charge(self, entry: Entry) -> None:
        self.entries.append(entry)
        if self._settings.credit is not None:
            self._settings.credit -= self.cost_of(entry) or 0.0

    def cost_of(self, entry: Entry) -> float | None:
        """Dollars at batch prices, or `None` for a model with no known price."""
        usage = entry.usage
        if entry.model not in self._settings.prices:
            return _listed_cost(entry.model, usage.input_tokens, usage.cached_tokens, usage.output_tokens)
        price = msgspec.convert(self._settings.prices[entry.model], _Price, from_attributes=True)
        cached = price.input if price.cached_input is None else price.cached_input
        fresh = usage.input_tokens - usage.cached_tokens
        return (fresh * price.input + usage.cached_tokens * cached + usage.output_tokens * price.output) / 1e6

    @property
    def total(self) -> float | None:
        """Dollars, or `None` if any price is unknown."""
        costs = [cost for cost in map(self.cost_of, self.entries) if cost is not None]
        return sum(costs, 0.0) if len(costs) == len(self.entries) else None

    @property
    def usage(self) -> Usage:
        return sum((entry.usage for entry in self.entries), Usage())

    @property
    def paid_twice(self) -> list[Entry]:
        """Requests billed after the same body had a usable answer under the same `custom_id`."""
        return self._billed_again(lambda entry: (entry.custom_id, entry.digest))

    @property
    def bodies_paid_twice(self) -> list[Entry]:
        """The same under any `custom_id`. Use it when all rows differ: it also sees a row whose id has changed."""
        return self._billed_again(lambda entry: entry.digest)

    def as_json(self) -> dict[str, Any]:
        return {
            "requests": len(self.entries),
            "usable": sum(entry.usable for entry in self.entries),
            "paid_twice": len(self.paid_twice),
            "bodies_paid_twice": len(self.bodies_paid_twice),
            **msgspec.structs.asdict(self.usage),
            "total": self.total,
        }

    def _billed_again(self, identity: Callable[[Entry], Hashable]) -> list[Entry]:
        answered, again = set(), []
        for entry in self.entries:
            if identity(entry) in answered:
                again.append(entry)
            elif entry.usable:
                answered.add(identity(entry))
        return again


@lru_cache(maxsize=100_000)
def _listed_cost(model: str, input_tokens: int, cached_tokens: int, output_tokens: int) -> float | None:
    if not input_tokens + output_tokens:
        return 0.0
    import genai_prices

    usage = genai_prices.Usage(input_tokens=input_tokens, cache_read_tokens=cached_tokens, output_tokens=output_tokens)
    try:
        return float(genai_prices.calc_price(usage, model, provider_id="openai").total_price) / 2
    except LookupError:
        return None
