"""Predictive distributions and impulse responses. Inputs have their batch axis last, and results first."""
