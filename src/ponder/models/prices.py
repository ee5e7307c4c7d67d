"""What a completion costs, and what else is listed of a hosted model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import NamedTuple, TypeAlias

from ponder.core.errors import UsageError


class Tokens(NamedTuple):
    """The token counts of one call. `input` includes cached tokens, and `output` reasoning."""

    input: int
    output: int
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


Tariff: TypeAlias = Callable[[Tokens], Decimal]


@dataclass(frozen=True, slots=True)
class Price:
    """A model's prices, in US dollars for a million tokens.

    `cache_read` and `cache_write` are for cached input tokens, and default to `input`.
    """

    input: float | Decimal
    output: float | Decimal
    cache_read: float | Decimal | None = None
    cache_write: float | Decimal | None = None

    def __post_init__(self) -> None:
        if not all(rate.is_finite() and rate >= 0 for rate in self._rates()):
            raise UsageError(f"A price is a number from zero up, unlike one in {self}.")

    def __call__(self, tokens: Tokens) -> Decimal:
        """Return the cost of one call in US dollars."""
        fresh = tokens.input - tokens.cache_read - tokens.cache_write
        counts = (fresh, tokens.output, tokens.cache_read, tokens.cache_write)
        return sum(n * rate for n, rate in zip(counts, self._rates(), strict=True)) / Decimal(10**6)

    def _rates(self) -> list[Decimal]:
        rates = (self.input, self.output, self.cache_read, self.cache_write)
        return [Decimal(str(self.input if rate is None else rate)) for rate in rates]


class Listing(NamedTuple):
    tariff: Tariff | None
    context: int | None


def look_up(provider: str, model: str) -> Listing:
    """A model's price and context window, if genai-prices is installed and lists them."""
    try:
        from genai_prices import Usage, calc_price
    except ModuleNotFoundError:
        return Listing(None, None)
    model = model.removeprefix("models/")  # as Google lists its own

    def tariff(tokens: Tokens) -> Decimal:
        usage = Usage(
            input_tokens=max(tokens.input, tokens.cache_read + tokens.cache_write),
            output_tokens=tokens.output,
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write,
        )
        return calc_price(usage, model, provider_id=provider).total_price

    try:
        listed = calc_price(Usage(input_tokens=1), model, provider_id=provider).model
    except LookupError:
        return Listing(None, None)
    return Listing(tariff, listed.context_window)
