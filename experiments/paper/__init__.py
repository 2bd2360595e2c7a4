"""The Monte Carlo study of the threshold limit, whose results are in docs/the-study.md."""
