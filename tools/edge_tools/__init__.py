"""The command line, the emulator and the demo."""
