"""Densities to sample from. A target knows no sampler."""
