"""Tasks: what an agent plays."""
