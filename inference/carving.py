"""From a blurred picture of a coefficient to the outlines of its regions."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from saltus.inference import outlines
from saltus.inference.patches import RELIEF, Patches

EXPLAINED = 0.04  # of an image's variance: a region that explains less is left for the residuals to ask for


def carved(shape: Patches, most: int) -> Patches:
    """`shape` with up to `most` more regions in place of its relief.

    Each is the connected set above or below some height that best explains what is left of the relief.
    """
    margin, step = round(outlines.OVERRUN * (RELIEF - 1)), 1 / (RELIEF - 1)
    image = shape.relief.reshape(RELIEF, RELIEF)
    borders, levels = list(shape.moved), shape.effects
    ground = replace(shape, relief=np.zeros(0), pixels=RELIEF - 1).raster[0].reshape(image.shape) / shape.scale
    if shape.borders:
        # What the mesh leaves along a known border is no region.
        image = image * (ndimage.maximum_filter(ground, 3) == ndimage.minimum_filter(ground, 3))
    masks: list[np.ndarray] = [np.ones(image.shape)]
    found = []
    total = np.sum((image - image.mean()) ** 2)
    for _ in range(most):
        known = np.linalg.qr(np.reshape(masks, (len(masks), -1)).T)[0]
        rest = (image.ravel() - known @ (image.ravel() @ known)).reshape(image.shape)
        best = 0.0, image
        for height in np.linspace(image.min(), image.max(), 32)[1:-1]:
            for sign in 1, -1:
                labels, count = ndimage.label(sign * (image - height) > 0)
                for label in range(1, count + 1):
                    mask = ndimage.binary_fill_holes(labels == label)
                    spare = mask.sum() - np.sum((mask.ravel() @ known) ** 2)
                    # Of a region and its complement, the one with less of the square's edge is the simpler.
                    score = rest[mask].sum() ** 2 / max(spare, 1) * (1 - 1e-6 * (mask.sum() - mask[1:-1, 1:-1].sum()))
                    if score > best[0] and mask.sum() > 2:
                        best = score, np.where(mask, 1, -1) * (np.abs(image - height) + 1e-12)
        if best[0] <= EXPLAINED * total:
            break
        masks.append(best[1] > 0)
        found.append(best[1])
    found.sort(key=lambda each: -np.count_nonzero(each > 0))
    owner = np.zeros(image.shape, int)
    for number, signed in enumerate(found, 1):
        owner[signed > 0] = number
    value = ground + image if shape.power > 0 else ground * np.exp(image)
    if not shape.borders and np.any(owner == 0):
        levels = np.array([np.median(value[owner == 0]) ** shape.power])
    for number, signed in enumerate(found, 1):
        if np.any(owner == number):
            padded = np.pad(np.pad(signed, margin, "edge"), 1, constant_values=-1e9)
            borders.append(outlines.traced(padded, step, -margin * step))
            levels = np.append(levels, np.median(value[owner == number]) ** shape.power)
    return replace(shape, relief=np.zeros(0)).with_regions(borders, levels)
