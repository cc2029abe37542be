"""`Dataset`: folders that are read as one, their features, and the checks on them."""
