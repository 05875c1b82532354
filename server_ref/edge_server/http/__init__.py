"""The routes that devices and operators call, and the listener that bounds their cost."""
