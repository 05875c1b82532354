"""Tracing a PyTorch model, its loss and its optimiser, and checking the result against PyTorch."""
