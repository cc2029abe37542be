"""Which rows there are: ids, folds, classes, lengths, weights and extra inputs."""
