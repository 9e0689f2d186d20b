"""A folder for each model. Nothing outside a folder knows its model."""
