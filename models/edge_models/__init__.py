"""The keyboard and the other reference models."""
