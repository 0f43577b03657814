"""A run's words: checking them, encoding new ones, and finding them in a phrase."""
