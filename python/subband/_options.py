"""The options that apply to all items of a call."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

from . import _core
from ._errors import InvalidArgumentError
from ._items import Color, Item, Resample, RescaleOption, Size, Tables, WindowOption

_SIZE_FIELD, _FRAME_FIELD = Item._fields.index("size"), Item._fields.index("frame")


class ItemOptions(NamedTuple):
    """The fields of an `Item` from `reduce` to `window`. `_core` takes `(source, region, *options)` as an item."""

    reduce: int = 0
    layers: int | None = None
    color: Color = "auto"
    partial: bool = False
    tables: Tables = None
    size: Size = None
    resample: Resample | None = None
    srgb: bool | None = None
    rescale: RescaleOption = None
    window: WindowOption = None

    def validate(self) -> None:
        """Raise `InvalidArgumentError` for a value that no image accepts, so that it fails the call."""
        if self.size is not None:
            parse_size(self.size)
        # Only the image can tell whether it has a window of its own.
        _core.validate_item_types((None, None, *self[:-1], None if self.window is True else self.window))


def parse_size(size: Any, name: str = "size") -> tuple[int, int]:
    """Return `size`, which is a positive integer or a pair of them, as (width, height)."""
    try:
        width, height = map(operator.index, size if isinstance(size, Iterable) else (size, size))
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"{name} must be an integer or (width, height), not {size!r}") from None
    if min(width, height) < 1:
        raise InvalidArgumentError(f"{name} must be at least 1, not {size}")
    return width, height


def validate_index(index: Any, count: int, name: str) -> int:
    """Return the index of a frame or a level as an `int`."""
    try:
        if 0 <= (value := operator.index(index)) < count:
            return value
    except TypeError:  # `contextlib.suppress` would triple the time of a call, and each item takes several.
        pass
    raise InvalidArgumentError(f"{name} is {index!r}, but the image has 0 to {count - 1}")


def make_processing(
    size: Size, resample: Resample | None, srgb: bool, rescale: RescaleOption, window: WindowOption
) -> ItemOptions | None:
    """Return the validated arguments of a call, or None if all have their defaults."""
    if size is None and resample == "bilinear" and srgb is False and rescale is False and window is None:
        return None
    options = ItemOptions(size=size, resample=resample, srgb=srgb, rescale=rescale, window=window)
    options.validate()
    return options


def to_item(item: Any) -> Item:
    """Return a source, or a plain tuple of the leading fields of an `Item`, as an `Item`."""
    if isinstance(item, Item):
        return item
    return Item(*item) if isinstance(item, tuple) and _SIZE_FIELD <= len(item) <= len(Item._fields) else Item(item)


def apply_processing(items: Iterable[Any], options: ItemOptions) -> tuple[Item, ...]:
    """Return `items` with `options` in each field from `size` to `window` that is None."""
    defaults, plain_fields = options[_SIZE_FIELD - 2 :], (None, *options, None)

    def merge_fields(item: Item) -> Item:
        pairs = zip(item[_SIZE_FIELD:_FRAME_FIELD], defaults, strict=True)
        return Item._make(
            (*item[:_SIZE_FIELD], *[own if own is not None else other for own, other in pairs], item.frame)
        )

    return tuple(
        merge_fields(to_item(item)) if isinstance(item, tuple) else Item._make((item, *plain_fields)) for item in items
    )
