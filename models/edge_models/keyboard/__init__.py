"""A next-word keyboard model, its tokenizer and a public corpus to train it on."""
