"""The one training loop, and what it owns: devices, optimisers, checkpoints and progress."""
