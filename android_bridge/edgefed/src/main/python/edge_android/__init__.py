"""The Python end of the Android library: it only converts values and calls `edge_sdk`."""
