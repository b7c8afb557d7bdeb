"""A graph whose shaders can be compiled before its first run, so that compiling is never mistaken for a hang."""

import dataclasses

from harness import api
from harness.runtime.vulkan.executor import PROFILE_RULES

# One run is enough to show how the steps share a pass that takes over a second, as a naive rung's does.
STEP_RULES = dataclasses.replace(PROFILE_RULES, slow_seconds=1.0, min_slow_samples=1)


class PrecompiledGraph(api.Graph):
    """A graph that can finish the driver's work on its shaders without running them."""

    def compile(self) -> None:
        """Make the driver finish compiling the graph's shaders, which lavapipe would leave to the first run."""
        if self._executor:
            with self._executor.context:
                self._executor.compile()

    def step_seconds(self) -> dict[str, float]:
        """Return the device's seconds for each step, as `profile` does, but spend no runs on its wall-clock times."""
        recording = self._require_runnable()
        assert self._executor, "the graph is empty"
        with self._executor.context, self._running(recording):
            return self._executor.profile(STEP_RULES, by_wall_clock=False)
