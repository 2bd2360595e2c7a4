"""Forecasts, multipliers and impulse responses, with names and dates."""
