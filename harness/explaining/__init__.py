"""Why a shader is as fast as it is, from the accesses of a few simulated workgroups."""
