"""Surveys that map thresholds with few readings."""
