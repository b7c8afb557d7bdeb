"""Runs kernels on a Vulkan device or the CPU. It knows an op only by its Interface."""
