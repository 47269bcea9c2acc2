"""The self-contained HTML page about a run."""
