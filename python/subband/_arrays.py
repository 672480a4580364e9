"""The type of NumPy arrays in annotations, and two ways to group the elements of one."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


def group_indices(keys: Array) -> dict[int, Array]:
    """Return the ascending indices at which each key occurs, sorted by key."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=False))


def get_row_keys(rows: Array) -> list[bytes]:
    """Return the bytes of each row of a matrix. Unlike the values, they are equal where both are NaN."""
    keys: list[bytes] = np.ascontiguousarray(rows).view(f"V{rows.shape[1] * rows.itemsize}").ravel().tolist()
    return keys
