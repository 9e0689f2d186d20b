"""The ways in: sample, load, resume, Chain, Stepper, laplace and the C interface."""
