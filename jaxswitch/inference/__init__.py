"""Tests and confidence intervals. Each takes models and data, as one sample or a batch."""
