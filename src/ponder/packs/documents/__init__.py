"""Reading documents, cutting them into passages, and keeping those in an index."""
