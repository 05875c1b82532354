"""The keyboard that one types on: a page on loopback, and a form in the terminal."""
