"""What everything else is written in: densities, parameters, priors, minibatches and streams."""

__version__ = "0.1.0"
