"""What tokens cost in batch: from the user's own figures, or from the table that ships with genai-prices."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import msgspec

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

PerMillion = Annotated[float, msgspec.Meta(ge=0, le=1e9)]

_MODERATION = re.compile(r"(omni|text)-moderation")
_FINE_TUNED = re.compile(r"^ft:|[.:]ft-")


class Price(msgspec.Struct, frozen=True):
    """US dollars a million tokens, as you pay them in batch. Without `cached_input`, cached tokens cost `input`."""

    input: PerMillion
    output: PerMillion = 0.0
    cached_input: PerMillion | None = None


class Tier(msgspec.Struct, frozen=True):
    """Dollars a million tokens, for the whole of a request that has more than `above` input tokens."""

    above: int
    input: float
    cached: float
    output: float
    cache_write: float


class Rates(msgspec.Struct, frozen=True):
    """One model's batch prices. The tiers ascend, and the first has `above` 0."""

    tiers: tuple[Tier, ...]

    def cost(self, input: ArrayLike, cached: ArrayLike, output: ArrayLike, cache_write: ArrayLike) -> float:
        """Dollars for all the requests. `input` includes cached and written tokens, and `output` reasoning tokens."""
        import numpy as np

        tokens = np.asarray(input, np.float64)
        read = np.minimum(cached, tokens)
        written = np.minimum(cache_write, tokens - read)
        plain_rate, read_rate, output_rate, write_rate = self._table()[:, self._tier_of(tokens)]
        each = (tokens - read - written) * plain_rate + read * read_rate + written * write_rate
        return float(np.sum(each + np.asarray(output) * output_rate)) / 1e6

    def ceiling(self, input_tokens: ArrayLike, output_limits: ArrayLike) -> NDArray[np.float64]:
        """The most dollars that each request can be billed: infinite where its limit is -1, unless output is free."""
        import numpy as np

        tokens, limits = np.asarray(input_tokens, np.float64), np.asarray(output_limits, np.float64)
        # Our count may be over the billed one, so the request may fall in any tier up to its own.
        dearest = np.maximum.accumulate(self._table(), axis=1)[:, self._tier_of(tokens)]
        plain_rate, read_rate, output_rate, write_rate = dearest
        most = tokens * np.maximum.reduce([plain_rate, read_rate, write_rate]) + np.maximum(limits, 0) * output_rate
        return np.where((limits < 0) & (output_rate > 0), np.inf, most / 1e6)

    def _table(self) -> NDArray[np.float64]:
        import numpy as np

        return np.array([(tier.input, tier.cached, tier.output, tier.cache_write) for tier in self.tiers], np.float64).T

    def _tier_of(self, tokens: NDArray[np.float64]) -> NDArray[np.intp]:
        import numpy as np

        return np.searchsorted([tier.above for tier in self.tiers[1:]], tokens)


def find_rates(model: str, override: Price | None = None) -> Rates | None:
    """The batch prices of `model`, or `None` if they are unknown. It needs no network."""
    if override is not None:
        cached = override.input if override.cached_input is None else override.cached_input
        return Rates((Tier(0, override.input, cached, override.output, override.input),))
    if _MODERATION.match(model):
        return Rates((Tier(0, 0.0, 0.0, 0.0, 0.0),))

    from genai_prices.data_snapshot import get_snapshot

    try:
        _, listed = get_snapshot().find_provider_model(model, None, "openai", None)
    except LookupError:
        return None
    # The library gives a few fine-tuned models their base model's price, which is too low.
    if _FINE_TUNED.search(model) and not _FINE_TUNED.search(listed.id):
        return None
    now = datetime.now(UTC)
    live = listed.get_prices(now)
    if live.input_mtok is None:
        return None
    # Where it knows no batch price, the library silently gives the live one. So halve that ourselves,
    # except for the models that it lists as having a batch price that is no lower.
    has_batch_price = any(variant.when == {"processing": "batch"} for variant in listed.price_variants or ())
    batch = listed.get_prices(now, {"processing": "batch"})
    share = 1.0 if has_batch_price and batch.input_mtok == live.input_mtok else 0.5
    prices = {name: price for name, price in vars(live).items() if name.endswith("_mtok") and price is not None}
    starts = {0} | {tier.start for price in prices.values() for tier in getattr(price, "tiers", ())}
    return Rates(tuple(_tier(prices, start, share) for start in sorted(starts)))


def _tier(prices: dict[str, Any], above: int, share: float) -> Tier:
    def dearest(prefix: str, default: float) -> float:
        # Usage is not kept by kind of token, so image and audio models are priced at their dearest kind.
        rates = [_rate(price, above) * share for name, price in prices.items() if re.match(prefix, name)]
        return max(rates, default=default)

    plain = dearest("input_", 0.0)
    return Tier(above, plain, dearest("cache_.*read", plain), dearest("output_", 0.0), dearest("cache_write", plain))


def _rate(price: Any, above: int) -> float:
    if not hasattr(price, "tiers"):
        return float(price)
    return float([price.base, *(tier.price for tier in price.tiers if tier.start <= above)][-1])
