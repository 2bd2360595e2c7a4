"""Maximum likelihood as pure functions on blocks of samples. Failure is a flag, never an exception."""
