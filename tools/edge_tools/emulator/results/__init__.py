"""What a run came to, as figures, words and a page."""
