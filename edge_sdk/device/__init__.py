"""The device runtime: conditions, enrolment, transport, and a device's part in a round."""
