"""Who the emulated devices are: their examples, speeds, links and habits."""
