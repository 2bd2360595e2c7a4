"""Statistical audits: the size and power of tests, the coverage of intervals, and the quality of optima."""
