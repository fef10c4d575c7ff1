"""What lies around a section on its overview: glass of any tint, and the black where nothing was scanned."""

import cv2
import numpy as np

from gas_monai.slides.masks import connected_to, grow, large_parts

Colour = tuple[float, float, float]
CLEAR_GLASS = 240.0
_DIMMEST_GLASS = 70
_LEAST_GLASS_SHARE = 0.03
_DARK, _BLACK, _FILL = 110, 45, 6  # the brightest channel in an eyepiece's shadow, in its surround, and in fill


def texture_of(overview: np.ndarray) -> np.ndarray:
    """Mean distance of the green channel, which both stains absorb, from its neighbours."""
    green = cv2.extractChannel(overview, 1)
    return cv2.blur(cv2.absdiff(green, cv2.medianBlur(green, 5)), (5, 5))


def extremes(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The darkest and the brightest channel of each pixel."""
    red, green, blue = np.moveaxis(pixels, -1, 0)
    return np.minimum(np.minimum(red, green), blue), np.maximum(np.maximum(red, green), blue)


def unscanned_black(overview: np.ndarray, least_pixels: float) -> np.ndarray:
    """A converter's fill, which is pure black, and an eyepiece's surround, which reaches the edge. Ink is neither."""
    darkest, brightest = extremes(overview)
    is_grey = brightest - darkest < 16
    black = is_grey & (brightest < _BLACK)
    if np.count_nonzero(black) < least_pixels:
        return np.zeros_like(black)
    edge = np.pad(np.zeros(np.maximum(np.subtract(brightest.shape, 2), 0), bool), 1, constant_values=True)
    black = large_parts(black, least_pixels)
    seeds = black & (edge[: len(black), : black.shape[1]] | large_parts(brightest <= _FILL, least_pixels))
    shadow = is_grey & (brightest < min(_DARK, 0.5 * brightest.max()))
    return grow(connected_to(black | shadow, seeds), 1)


def glass_colour(overview: np.ndarray, is_smooth: np.ndarray, is_scanned: np.ndarray) -> Colour | None:
    """The median of what is smooth, pale and as bright as anything. Pure white is usually fill, so it comes last."""
    step = max(round((is_scanned.sum() / 200_000) ** 0.5), 1)
    chosen = is_scanned[::step, ::step]
    pixels, smooth = overview[::step, ::step][chosen], is_smooth[::step, ::step][chosen]
    darkest, brightest = extremes(pixels)
    green, is_white = pixels[:, 1], darkest >= 254
    # A camera's cast may be strong, but if it leaves green darkest, it cannot be told from eosin.
    is_pale = smooth & ((darkest > 0.82 * brightest) | ((green > darkest) & (darkest > 0.45 * brightest)))
    kinds = [is_pale & (darkest > 150) & (darkest > 0.82 * brightest) & ~is_white, is_white & smooth]
    if not is_white.all():
        light = np.percentile(green[~is_white], 95)
        is_lit = (green > 0.75 * light) & (brightest > _DIMMEST_GLASS) & ~is_white
        kinds.insert(int(kinds[0].sum() > 0.5 * (is_pale & is_lit).sum()), is_pale & is_lit)
    for candidates in kinds:
        if candidates.sum() > _LEAST_GLASS_SHARE * len(pixels):
            red, green_level, blue = np.median(pixels[candidates], axis=0).tolist()
            return red, green_level, blue
    return None


def is_dark_field(overview: np.ndarray, is_scanned: np.ndarray, glass: Colour | None) -> bool:
    """Much of it is black, and the rest is neither glass nor, as tissue under a lamp is, bright in all channels."""
    darkest, brightest = extremes(overview)
    if glass or (brightest < 50).mean() < 0.25:
        return False
    return not is_scanned.any() or bool(np.median(darkest[is_scanned]) < 50)
