"""What everything else is written in: densities, parameters, priors, minibatches and streams."""
