"""Priors on the shape of a coefficient of two coordinates, which are scaled to run from 0 to 1.

Shapes are integrated out by Laplace's method before the levels are sampled, so these are Student t distributions, given
as (degrees of freedom, scale), and not sample sites.
"""

SPACING = 0.035
"""Between the nodes of a region's outline."""

TURNING = 2.0, 0.16
"""The angle at each node, in radians. The heavy tail allows corners."""

BENDING = 2.0, (6.0, 40.0)
"""The second derivative of a coefficient that is smooth and has no regions, in units of its scale.

The readings choose between the two scales.
"""

SMOOTH_CELLS = 8
"""Such a coefficient, or its log if it keeps its sign, is a cubic spline on this many cells along each axis."""
