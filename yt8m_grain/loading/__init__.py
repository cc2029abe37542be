"""`load`: from a config to a Grain chain, its iterator, and batches on the devices."""
