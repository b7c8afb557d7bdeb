"""Checks and times a model, generates tokens, or computes a text's perplexity, all inside the worker process.

A model is checked, timed and checked again, as a single kernel is, and with the same timing loop. The loop follows
llama-bench's rules, so that the figures can be compared: one untimed prompt and one untimed token, and then a given
number of runs by the wall clock.
"""

import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from harness.api.observing import observed_plans
from harness.arrays.precision import Array
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.decoder.network import ModelRungs, Network
from harness.models.decoder.reference import exact_logits
from harness.models.decoder.sequence import MAX_PASS_TOKENS, Decoder, PassLimit
from harness.results.model_rows import GENERATING, PERPLEXITY, PROMPT
from harness.results.plan_records import PlanRecord
from harness.runtime.vulkan.clocks import hold_clocks
from harness.runtime.vulkan.info import DeviceInfo
from harness.system.timing_loop import LoopRules, Timing, time_interleaved, wall_clock_timer
from harness.trials.provenance import records_of_parts

CHECKED_LOGITS = 2048  # the reference computes only the start of a large vocabulary
ERROR_LIMIT = 0.05  # the largest error of the logits that passes, as a share of their norm
PERPLEXITY_PASS_TOKENS = 128  # such a pass returns the logits of every token, which take much memory


@dataclass(frozen=True, kw_only=True)
class ModelWorkload:
    """What is timed: a prompt, and then the tokens that follow it, each `repeats` times.

    With a `depth`, the cache is first filled with that many tokens, and both phases start there, as in llama-bench.
    """

    prompt: int
    tokens: int
    repeats: int
    depth: int | None = None
    cache: int = 0  # the least number of positions that the KV cache has room for

    @property
    def prompt_start(self) -> int:
        """The position of the prompt's first token."""
        return self.depth or 0

    @property
    def generating_start(self) -> int:
        """The position of the first generated token."""
        return self.prompt if self.depth is None else self.depth

    @property
    def length(self) -> int:
        """The number of positions that the cache must hold. The check runs one token after the prompt."""
        return max(self.prompt_start + self.prompt + 1, self.generating_start + self.tokens, self.cache)

    @property
    def pass_tokens(self) -> int:
        """The number of tokens in the prompt's first pass."""
        return min(self.prompt, MAX_PASS_TOKENS)


@dataclass(frozen=True, kw_only=True)
class ExpectedLogits:
    """The float64 logits of a few of a model's layers, after a prompt and after one token more."""

    layers: Sequence[int]
    tokens: Sequence[int]
    logits: Array


@dataclass(frozen=True, kw_only=True)
class PhaseResult:
    """The time of one phase, such as the prompt, with the plans that it ran."""

    timing: Timing
    plans: Sequence[PlanRecord] = ()
    extras: Mapping[str, float] = field(default_factory=dict)  # the seconds of each step, or a perplexity


@dataclass(frozen=True, kw_only=True)
class ModelVerdict:
    """The error of a model's logits, with either the result of each phase or the reason why it is wrong."""

    error: float
    reason: str = ""
    phases: Mapping[str, PhaseResult] = field(default_factory=dict)


def _random_tokens(vocabulary_size: int, count: int) -> list[int]:
    return list(map(int, np.random.default_rng(0).integers(vocabulary_size, size=count)))


def expected_logits(
    checkpoint: Checkpoint, workloads: Sequence[ModelWorkload]
) -> dict[ModelWorkload, list[ExpectedLogits]]:
    """Return for each workload the float64 logits of copies of the model that are cut down to a few layers.

    The first copy keeps one layer for each combination of weight types and window, since the other layers run the same
    kernels. If the workload has a depth, a second copy keeps only layer 0, and runs that many tokens before the prompt.
    """
    config, first_layer_with = checkpoint.config, dict[tuple[object, ...], int]()
    matrices = [part for part in config.architecture.layer_parts if part.is_matrix]
    for layer in range(config.layers):
        types = (checkpoint.kind_of(part.in_layer(layer)) for part in matrices)
        first_layer_with.setdefault((config.window_of(layer), *types), layer)

    @functools.cache  # the first copy is the same at every depth
    def after(count: int, layers: tuple[int, ...]) -> ExpectedLogits:
        tokens = _random_tokens(config.vocabulary_size, count + 1)
        logits = exact_logits(checkpoint, tokens, layers, min(CHECKED_LOGITS, config.vocabulary_size), last=2)
        return ExpectedLogits(layers=layers, tokens=tokens, logits=logits)

    expected = {}
    for workload in workloads:
        at_depth = [after(workload.depth + workload.pass_tokens, (0,))] if workload.depth else []
        expected[workload] = [after(workload.pass_tokens, tuple(first_layer_with.values())), *at_depth]
    return expected


def relative_error(got: Sequence[Array], wanted: Sequence[Array] | Array) -> float:
    """Return the largest error of any row of logits, as a share of the wanted row's norm."""
    exact = np.asarray(wanted, np.float64)
    difference = np.stack(got)[:, : exact.shape[1]] - exact
    return float((np.linalg.norm(difference, axis=1) / np.linalg.norm(exact, axis=1)).max())


def _plans_made_by(work: Callable[[], None]) -> Sequence[PlanRecord]:
    """Do the work, and return a record of each plan that it made."""
    with observed_plans() as parts:
        work()
    return records_of_parts(parts)


class _ModelTrial:
    """The checks and the timed runs of one choice of rungs."""

    def __init__(self, network: Network, rungs: ModelRungs, limit: PassLimit, workload: ModelWorkload) -> None:
        self._network, self._rungs, self._limit, self._workload = network, rungs, limit, workload

    def _decoder(self, network: Network) -> Decoder:
        workload = self._workload
        return Decoder(network, self._rungs, self._limit, length=workload.length, pass_tokens=workload.pass_tokens)

    def worst_error(self, references: Sequence[ExpectedLogits]) -> float:
        return float(np.max([self._error_against(expected) for expected in references]))

    def _error_against(self, expected: ExpectedLogits) -> float:
        """Return the error of passes that are like the timed ones, but have only the reference's layers."""
        decoder = self._decoder(self._network._replace(layers=[self._network.layers[i] for i in expected.layers]))
        *prompt, last = expected.tokens
        return relative_error([decoder.logits(prompt), decoder.logits([last], len(prompt))], expected.logits)

    def time_phases(self) -> tuple[dict[str, PhaseResult], float]:
        """Return each phase's result, and how far the logits of the last timed runs are from those of untimed runs."""
        workload, decoder = self._workload, self._decoder(self._network)
        prompt = _random_tokens(self._network.config.vocabulary_size, workload.prompt)
        latest: dict[str, Array] = {}  # the logits after the prompt, and after the first token that follows it

        def run_prompt() -> None:
            latest[PROMPT] = decoder.logits(prompt, workload.prompt_start)

        def run_tokens(count: int = workload.tokens) -> None:
            token = prompt[0]
            for index in range(count):
                logits, token = decoder.predict([token], workload.generating_start + index)
                if index == 0:
                    latest[GENERATING] = logits

        def timed(run: Callable[[], None], pass_tokens: int, plans: Sequence[PlanRecord]) -> PhaseResult:
            (timing,) = time_interleaved([wall_clock_timer(run)], LoopRules(min_samples=workload.repeats))
            return PhaseResult(timing=timing, plans=plans, extras=decoder.profile(pass_tokens))

        def fill_and_run_prompt() -> None:
            if workload.depth:
                decoder.logits(_random_tokens(self._network.config.vocabulary_size, workload.depth))
            run_prompt()

        prompt_plans = _plans_made_by(fill_and_run_prompt)
        # If the prompt had a pass of one token, generating uses that very graph, and plans nothing new.
        token_plans = _plans_made_by(lambda: run_tokens(1)) or prompt_plans
        untimed = list(latest.values())
        phases = {
            PROMPT: timed(run_prompt, workload.pass_tokens, prompt_plans),
            GENERATING: timed(run_tokens, 1, token_plans),
        }
        return phases, relative_error(list(latest.values()), untimed)


def check_and_time(
    network: Network,
    rungs: ModelRungs,
    limit: PassLimit,
    *,
    workload: ModelWorkload,
    expected: Sequence[ExpectedLogits],
    device: DeviceInfo,
) -> ModelVerdict:
    """Return the times of a model, but only if its logits are right before, during and after the timed runs."""
    trial = _ModelTrial(network, rungs, limit, workload)
    error = trial.worst_error(expected)
    if not error <= ERROR_LIMIT:
        return ModelVerdict(error=error, reason=f"its logits are off by {error:.1%} of their size")
    hold_clocks(device)
    phases, change = trial.time_phases()
    error = trial.worst_error(expected)
    for late_error in (error, change):
        if not late_error <= ERROR_LIMIT:
            reason = f"right at first, but wrong after timing; its logits are off by {late_error:.1%} of their size"
            return ModelVerdict(error=late_error, reason=reason)
    return ModelVerdict(error=error, phases=phases)


def score_text(network: Network, rungs: ModelRungs, limit: PassLimit, text: Sequence[int]) -> PhaseResult:
    """Return the perplexity of a text, with the time of the one run that computed it."""
    decoder = Decoder(network, rungs, limit, length=len(text), pass_tokens=min(len(text), PERPLEXITY_PASS_TOKENS))
    perplexities: list[float] = []
    timer = wall_clock_timer(lambda: perplexities.append(decoder.perplexity(text)))
    with observed_plans() as parts:
        (timing,) = time_interleaved([timer], LoopRules(min_samples=1))
    return PhaseResult(timing=timing, plans=records_of_parts(parts), extras={PERPLEXITY: perplexities[0]})


def generate(
    network: Network, rungs: ModelRungs, limit: PassLimit, prompt: Sequence[int], count: int, stop_tokens: Sequence[int]
) -> Iterator[tuple[int, float]]:
    """Yield up to `count` tokens that follow the prompt, each with the time in seconds at which it was made.

    It also ends after one of `stop_tokens`, or of those in the model's config.
    """
    config = replace(network.config, stop_tokens=(*network.config.stop_tokens, *stop_tokens))
    network = network._replace(config=config)
    pass_tokens = min(len(prompt), MAX_PASS_TOKENS)
    decoder = Decoder(network, rungs, limit, length=len(prompt) + count, pass_tokens=pass_tokens)
    return ((token, time.perf_counter()) for token in decoder.generate(prompt, count))
