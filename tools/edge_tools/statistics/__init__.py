"""`edgefed stats`: a survey of files or of a fleet, and its result as text and as a page."""
