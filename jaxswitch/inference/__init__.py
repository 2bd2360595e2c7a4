"""Hypothesis tests and confidence intervals. The tests take models and data, as one sample or a batch."""
