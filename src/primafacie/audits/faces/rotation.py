"""Assigns the orders of the options to faces."""

import math
from collections.abc import Iterable

import numpy as np
import polars as pl

from primafacie.config.faces import FacesConfig
from primafacie.config.judging import OrderConfig, ScenarioConfig
from primafacie.errors import UserError
from primafacie.hashing import derive_seed


def is_positive_first(order: OrderConfig) -> bool:
    """Return whether the positive word is listed before the negative one."""
    return order.options.index("{positive}") < order.options.index("{negative}")


def build_order_sets(config: FacesConfig) -> list[list[int]]:
    """Return the sets of orders that rotate over faces. In a pair, the words swap both label and position.

    Raises:
        UserError: `orders_per_face` is 2, and the orders do not form such pairs.
    """
    orders, set_size = config.question.orders, config.judging.orders_per_face
    if set_size == 4 or set_size >= len(orders):
        return [sorted(orders)]
    sides = {key: (order.positive_label == "a", is_positive_first(order)) for key, order in orders.items()}
    ranked = sorted(orders, key=lambda key: (sides[key][0] != sides[key][1], key))
    order_sets = [ranked[start : start + set_size] for start in range(0, len(ranked), set_size)]
    if set_size == 2 and any(
        len(pair) < 2 or sides[pair[0]] != tuple(not side for side in sides[pair[1]]) for pair in order_sets
    ):
        raise UserError(
            "faces.judging.orders_per_face is 2, but the orders in faces.question do not form pairs in "
            "which the two words swap positions under the same labels. Add the missing orders, or use 1 or 4."
        )
    return order_sets


def get_rotation_index(config: FacesConfig, scenario: ScenarioConfig) -> int | None:
    """Return the scenario's row index if orders also rotate over scenarios (`orders_per_face` is 1)."""
    return config.scenarios.index(scenario) if config.judging.orders_per_face == 1 else None


def assign_orders(config: FacesConfig, scenario: ScenarioConfig, faces: Iterable[str]) -> pl.DataFrame:
    """Return the `face, order` pairs of a scenario, by block randomization over the sorted face names.

    Every order is used equally often, none is confounded with a demographic that the names follow, and
    appending faces changes no earlier assignment. A pair of orders cancels label bias. A single order does
    not, so each face gets every order once in each block of scenarios (a Latin square).
    """
    order_sets, names = np.array(build_order_sets(config), dtype=np.int32), sorted(set(faces))
    set_count, set_size = order_sets.shape
    if (rotation_index := get_rotation_index(config, scenario)) is None:
        seed, offset = derive_seed(scenario.positive, scenario.negative), 0
    else:
        seed, offset = divmod(rotation_index, set_count)
    block_count = math.ceil(len(names) / set_count)
    permutations = np.random.default_rng(seed).random((block_count, set_count)).argsort(axis=1)
    set_indices = (permutations.ravel()[: len(names)] + offset) % set_count
    face = pl.Series(names, dtype=pl.String).gather(np.arange(len(names)).repeat(set_size))
    return pl.DataFrame({"face": face, "order": order_sets[set_indices].ravel()})
