"""Noise and its account, the terms that a device holds a plan to, and the privacy report."""
