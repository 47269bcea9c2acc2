"""Learn image tasks one after another, keep no old images, and do not forget."""
