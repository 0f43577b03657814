"""One engine for every search: a request, a corpus, a scorer and an index."""
