"""Out-of-sample forecasts from past origins, and their scores."""
