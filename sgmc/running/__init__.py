"""Taking a backend through a plan, chunk by chunk, and keeping its draws."""
