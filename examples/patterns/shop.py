"""The tools and the model that the examples in this folder share."""

import os

from ponder import ToolError, tool

MODEL = os.environ.get("PONDER_MODEL", "local")
STOCK = {"kettle": 12, "toaster": 0, "blender": 7}
PRICES = {"kettle": 25, "toaster": 30, "blender": 60}


@tool(repeatable=True)
def stock(product: str) -> int:
    """How many of a product are in stock."""
    return _look_up(STOCK, product)


@tool(repeatable=True)
def price(product: str) -> int:
    """The price of a product, in euros."""
    return _look_up(PRICES, product)


def _look_up(table, product):
    name = product.lower().removesuffix("s")
    if name not in table:
        raise ToolError(f"There is no {product!r}. The products are: {', '.join(table)}")
    return table[name]
