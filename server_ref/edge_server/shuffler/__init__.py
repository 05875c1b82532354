"""The shuffler of the fragments mode: a service of its own, for someone other than the server's operator to run."""
