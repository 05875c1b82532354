"""The FlatBuffers schema, its codec and the messages of the protocol."""
