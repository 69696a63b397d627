"""Closed polygons in the unit square, as arrays of shape (nodes, 2) that run anticlockwise."""

import numpy as np
from contourpy import contour_generator
from matplotlib.path import Path
from scipy import ndimage

from saltus.models.outlines import SPACING

OVERRUN = 0.12  # how far an outline runs past an edge that its region touches


def resampled(outline: np.ndarray) -> np.ndarray:
    """With even spacing, starting from the sharpest corner so as to keep it."""
    outline = np.roll(outline, -np.abs(turning(outline)).argmax(), axis=0)
    closed = np.vstack([outline, outline[:1]])
    along = np.r_[0, np.cumsum(np.linalg.norm(np.diff(closed, axis=0), axis=1))]
    even = np.linspace(0, along[-1], max(round(along[-1] / SPACING), 8), endpoint=False)
    return np.stack([np.interp(even, along, column) for column in closed.T], axis=1)


def untangled(outline: np.ndarray) -> np.ndarray:
    """The outline itself while its nodes are evenly spaced and it does not cross itself, or else a fresh one."""
    nodes = outline @ [1, 1j]
    sides = np.roll(nodes, -1) - nodes
    starts, ends = (((each - nodes[:, None]) * sides[:, None].conj()).imag for each in (nodes, np.roll(nodes, -1)))
    straddles = starts * ends < -1e-18
    if np.any(straddles & straddles.T):
        line = np.linspace(-OVERRUN, 1 + OVERRUN, 200)
        if (filled := contains(outline, np.stack(np.meshgrid(line, line, indexing="ij"), -1))).any():
            return traced(
                np.pad(ndimage.gaussian_filter(filled - 0.5, 1), 1, constant_values=-1), line[1] - line[0], line[0]
            )
    even = np.abs(sides).max() < min(1.8 * SPACING, 3 * np.abs(sides).min())
    return outline if even else resampled(outline)


def traced(image: np.ndarray, step: float, first: float) -> np.ndarray:
    """The longest zero contour of an image with a negative border, whose second node is at `first`."""
    x, y = (first + step * (np.arange(size) - 1) for size in image.shape)
    outline = max(map(np.asarray, contour_generator(x, y, image.T).lines(0.0)), key=len)[:-1]
    return resampled(outline if area(outline) > 0 else outline[::-1])


def contains(outline: np.ndarray, points: np.ndarray) -> np.ndarray:
    return Path(outline).contains_points(points.reshape(-1, 2)).reshape(points.shape[:-1])


def area(outline: np.ndarray) -> float:
    nodes = outline @ [1, 1j]
    return float(np.sum(nodes.conj() * np.roll(nodes, -1)).imag / 2)


def normals(outline: np.ndarray) -> np.ndarray:
    """Outward unit vectors."""
    chords = np.roll(outline, -1, axis=0) - np.roll(outline, 1, axis=0)
    return chords[:, ::-1] * [1, -1] / (np.linalg.norm(chords, axis=1, keepdims=True) + 1e-300)


def turning(outline: np.ndarray) -> np.ndarray:
    sides = (np.roll(outline, -1, axis=0) - outline) @ [1, 1j]
    return np.angle(sides * np.roll(sides, 1).conj())


def turning_slopes(outline: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """The derivative of each node's angle by each node's move along its direction."""
    sides, moves = (np.roll(outline, -1, axis=0) - outline) @ [1, 1j], np.diag(directions @ [1, 1j])
    headings = ((np.roll(moves, -1, axis=0) - moves) / sides[:, None]).imag
    return headings - np.roll(headings, 1, axis=0)


def coverage(outline: np.ndarray, directions: np.ndarray, line: np.ndarray) -> tuple[np.ndarray, ...]:
    """The share of each pixel of the raster `line` x `line` that is inside, blended over a pixel either side.

    Then its derivative by the nodes' moves, as the pixels, nodes and values of a sparse matrix.
    """
    width, pixels = line[1] - line[0], np.stack(np.meshgrid(line, line, indexing="ij"), -1)
    shape = len(line), len(line)
    distance, side, along = np.full(shape, width), np.zeros(shape, int), np.zeros(shape)
    ends = np.roll(outline, -1, axis=0)
    lows, highs = np.searchsorted(line, [np.minimum(outline, ends) - width, np.maximum(outline, ends) + width])
    for number, (start, end, low, high) in enumerate(zip(outline, ends, lows, highs)):
        box = slice(low[0], high[0]), slice(low[1], high[1])
        share = np.clip((pixels[box] - start) @ (end - start) / np.sum((end - start) ** 2), 0, 1)
        own = np.linalg.norm(pixels[box] - start - share[..., None] * (end - start), axis=-1)
        nearer = own < distance[box]
        distance[box][nearer], side[box][nearer], along[box][nearer] = own[nearer], number, share[nearer]
    depth = 1 - distance / width
    inside = np.where(contains(outline, pixels), 1 - depth**2 / 2, depth**2 / 2)

    near = np.flatnonzero(depth > 0)
    sides, share = np.take(side, near), np.take(along, near)
    outward = (ends - outline)[:, ::-1] * [1, -1] / np.linalg.norm(ends - outline, axis=1, keepdims=True)
    nodes = np.stack([sides, (sides + 1) % len(outline)])
    facing = np.sum(directions[nodes] * outward[sides], axis=-1)
    slopes = np.take(depth, near) / width * np.stack([1 - share, share]) * facing
    return inside.ravel(), np.tile(near, 2), nodes.ravel(), slopes.ravel()
