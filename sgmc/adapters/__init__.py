"""Gradients by automatic differentiation. Each module imports its library, so import it on use."""
