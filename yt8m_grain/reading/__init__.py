"""The reader, its kernel, and the sources of its bytes: mapped, local and fetched."""
