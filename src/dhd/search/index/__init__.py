"""The stored search index: its files, its FAISS indexes, and building it."""
