# strace watches for connections, and flatc checks the schema.
debian_install strace flatbuffers-compiler
