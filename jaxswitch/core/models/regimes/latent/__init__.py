"""Independent and Markov switching (Hamilton 1989), with probabilities that may depend on z (Filardo 1994).

`process.py` defines the part. The other files each give it one aspect of its behaviour.
"""
