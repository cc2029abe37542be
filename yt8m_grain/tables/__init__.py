"""Users' tables: ids, classes, vocabularies, labels and `.npy` files."""
