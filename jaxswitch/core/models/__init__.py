"""Models as pytrees of parameters. Each is made of three parts: a regime process, a mean and a family.

A part's methods take one period. Any batch axes come last, on parameters and data alike.
"""
