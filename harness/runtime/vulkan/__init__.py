"""GLSL rungs, run through the bridge."""
