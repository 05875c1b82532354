"""The server's side of a survey. `findings` decides what to ask next, and `coordinator` whom to ask."""
