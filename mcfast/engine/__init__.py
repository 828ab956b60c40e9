"""Drives the kernels: job → sampler → blocks → tables, and the learner that loops over them."""
