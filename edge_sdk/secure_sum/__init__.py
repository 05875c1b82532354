"""Protocols that let a server open the sum of many vectors and none of the parts. Both sides, with no I/O."""
