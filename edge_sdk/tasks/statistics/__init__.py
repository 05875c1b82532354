"""The task of a survey: a device answers one question about all of its columns with counts."""
