"""Entry point for tools that expect one. The packaging facts are in pyproject.toml."""

from setuptools import setup

setup()
