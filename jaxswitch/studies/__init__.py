"""Monte Carlo studies: their designs, the runner, storage on disk, and summaries."""
