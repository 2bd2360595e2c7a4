"""Filters, optimisers, sorting and small linear systems. Nothing here knows a model."""
