"""The reference server: rounds, storage and HTTP."""
