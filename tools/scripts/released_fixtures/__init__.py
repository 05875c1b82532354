"""Makes one of everything that users store, with the edgefed that this Python has, for later releases to open."""
