"""The tests that users call. Each takes models and data, one sample or a batch, and gives a `TestResult`."""
