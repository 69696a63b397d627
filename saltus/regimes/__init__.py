"""Regimes in a series."""
