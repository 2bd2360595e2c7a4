"""`compare` and its steps: build the models, adjust the sample, test, check rival explanations, and report."""
