"""What a model is made of. Each part is an Equinox module whose arrays are its free parameters.

Methods take one period, and any batch axes come last on parameters and data alike.
"""
