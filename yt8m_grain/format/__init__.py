"""The stored format: the manifest, the schema, records, the index, and how they are written."""
