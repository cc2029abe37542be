"""The parts behind metrics, submissions and statistics, and what is done with whole batches."""
