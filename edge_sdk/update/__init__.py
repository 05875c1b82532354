"""An update to integers and a sum back to floats, each stage beside its inverse. `path` shows the order."""
