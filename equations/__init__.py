"""Equations as text, and their discretisation on splines."""
