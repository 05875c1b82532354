"""Each coordinator, joined to the clock, the store and the requests that are being held."""
