"""A server's durable state: a database, and files named by their content."""

from edge_server.storage.store import Store

__all__ = ["Store"]
