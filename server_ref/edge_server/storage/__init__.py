"""A server's durable state: a database, and blobs named by their content."""

from edge_server.storage.store import Services, Store

__all__ = ["Services", "Store"]
