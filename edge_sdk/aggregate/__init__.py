"""An upload as integers, and a sum back to figures. `layout` says what is in it, and `path` shows the order."""
