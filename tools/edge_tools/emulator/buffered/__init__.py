"""Emulating the buffered schedule, in which visits and sums overlap."""
