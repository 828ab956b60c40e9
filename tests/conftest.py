import os

# Set before Numba is imported, so that every kernel in the suite checks its indices.
os.environ["NUMBA_BOUNDSCHECK"] = "1"
os.environ["MPLBACKEND"] = "Agg"
