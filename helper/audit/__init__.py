"""Three helpers on in-memory links, and the clear-text version to compare them with."""
