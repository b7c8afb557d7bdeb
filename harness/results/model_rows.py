"""Defines the names that mark a stored row as a measurement of a language model."""

MODEL = "model"  # the op of such rows
PROMPT, GENERATING, PERPLEXITY = "prompt", "generating", "perplexity"
DEPTH = "depth"  # the option that holds the number of tokens before a timed phase, in a run with --depth
CACHE = "cache"  # the option that holds the least room in our KV cache, in a run with --cache
RATE = "tokens_per_second"
