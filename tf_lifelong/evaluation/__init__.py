"""Measuring a model: on real test images, and on generated probes once those are gone."""
