"""`DataConfig`, and the YAML and Model Garden files that it is read from."""
