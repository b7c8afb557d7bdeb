"""A language model of the Llama architecture. `network.py` is the lesson, and docs/model.md walks through it."""
