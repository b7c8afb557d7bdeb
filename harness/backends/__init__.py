"""The things that run kernels: Vulkan, the CPU and other people's libraries, behind base.Plan."""
