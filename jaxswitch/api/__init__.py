"""`Model` and `Fit`, whose methods lead to estimation, inference and forecasting."""
