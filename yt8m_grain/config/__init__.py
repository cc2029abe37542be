"""`DataConfig`, the files that it is read from, and vocabularies."""
