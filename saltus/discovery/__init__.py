"""Equation discovery, and the solver's front door."""
