"""The stored format, its migrations, the run folder and atomic writes."""
