"""The pieces from which the methods are built."""
