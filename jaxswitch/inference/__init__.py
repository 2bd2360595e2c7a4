"""Procedures that loop over simulating and fitting."""
