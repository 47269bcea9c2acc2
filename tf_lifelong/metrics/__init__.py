"""Metrics as pure NumPy functions. Import each module by name: some load SciPy, which is slow."""
