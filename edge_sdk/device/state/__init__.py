"""What a device keeps in its folder."""
