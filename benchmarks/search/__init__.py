"""Search, prediction and the server."""
