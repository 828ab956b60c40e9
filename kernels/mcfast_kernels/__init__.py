"""Numba kernels behind mcfast: arrays and scalars in, arrays filled. Not a public interface."""
