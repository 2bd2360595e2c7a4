"""Forecasts, backtests and impulse responses, with names and dates."""
