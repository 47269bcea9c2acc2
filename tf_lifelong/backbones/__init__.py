"""Every pretrained network: where it comes from, and how it is loaded and run."""
