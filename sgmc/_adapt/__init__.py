"""What the samplers' tuning shares: the mode, the metric, step sizes and the pilot run."""
