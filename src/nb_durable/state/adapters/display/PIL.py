"""Pillow's images."""

from __future__ import annotations

from typing import Any

from nb_durable.state.adapters.interface import Adapter
from nb_durable.state.describers import objects
from nb_durable.state.values.shape import Description, Shape


def fill_image(image: Any, *state: Any) -> None:
    """An `ImageDraw`, and what `load` returns, hold the image's pixels and not the image, so those stay in place."""
    pixels = vars(image).get("_im", vars(image).get("im")) if vars(image) and not image.readonly else None
    objects.fill_reduced(image, *state)
    if pixels is not None and not image.palette and (pixels.mode, pixels.size) == (image.mode, image.size):
        pixels.paste(image.im, (0, 0, *image.size))
        image.im = pixels


def _describe_image(image: Any) -> Description:
    shape = objects.by_pickling(image)
    if isinstance(shape, Shape) and shape.fill is objects.fill_reduced:
        shape.fill = fill_image
    return shape


ADAPTER = Adapter(values={"Image": _describe_image})
