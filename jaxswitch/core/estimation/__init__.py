"""Maximum likelihood on batches of samples. Failure is a status, never an exception."""
