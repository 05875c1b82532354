"""HTTPS to the one pinned server."""
