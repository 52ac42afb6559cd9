"""Each module does the same job with one tool. Its `steps` is a generator that names each step as it ends."""
