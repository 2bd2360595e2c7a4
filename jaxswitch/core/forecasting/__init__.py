"""Predictive distributions and impulse responses. The batch axis is last in inputs and first in results."""
