"""Makes a language model's rows of results, both for our kernels, which a worker checks and times, and llama.cpp."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from harness.choosing import catalog
from harness.errors import KernelFailure, Unavailable
from harness.models import llama_cpp, protocol
from harness.models.decoder.checkpoint import Checkpoint
from harness.models.decoder.network import ModelRungs
from harness.models.decoder.sequence import MAX_PASS_TOKENS, PassLimit
from harness.models.isolated import ModelProcess
from harness.models.preparing import MODEL_OPS
from harness.models.protocol import ExpectedLogits, ModelWorkload, PhaseResult
from harness.peers._ggml import build_name, default_sum_type
from harness.results.model_rows import CACHE, DEPTH, GENERATING, MODEL, PERPLEXITY, PROMPT, RATE
from harness.results.rows import Row
from harness.results.store import now
from harness.runtime.vulkan.info import DeviceInfo
from harness.system.files import digest
from harness.system.text import short_name
from harness.system.timing_loop import Timing
from harness.trials.entries import failed

PEER = "llama.cpp"


@functools.cache
def kernels_fingerprint() -> str:
    """Return one fingerprint of all the shipped shaders that a model may run."""
    rungs = (rung for op in MODEL_OPS for rung in catalog.shipped(op))
    return digest(*(rung.fingerprint for rung in rungs if rung.kind == "gpu"))


@dataclass(frozen=True, kw_only=True)
class ModelBench:
    """One model and one workload on one device, which can be measured with any choice of rungs."""

    checkpoint: Checkpoint
    device: DeviceInfo
    workload: ModelWorkload
    limit: PassLimit

    @property
    def _token_counts(self) -> dict[str, int]:
        """The number of tokens in each timed phase."""
        return {PROMPT: self.workload.prompt, GENERATING: self.workload.tokens}

    def _blank_row(self, name: str, phase: str, count: int) -> Row:
        depth = {} if self.workload.depth is None else {DEPTH: self.workload.depth}
        cache = {CACHE: self.workload.cache} if self.workload.cache else {}
        return Row(
            rung=f"{MODEL}/{name}",
            op=MODEL,
            shape=(count,),
            dtype=self.checkpoint.main_type,
            device=self.device.name,
            status="skipped",
            sum_dtype="f32",
            options={"model": short_name(self.checkpoint.name), "phase": phase, **depth, **cache},
            device_kind=self.device.device.kind,
            driver=self.device.driver,
            source="" if name == PEER else kernels_fingerprint(),
            time=now(),
        )

    def _blank_rows(self, name: str) -> dict[str, Row]:
        return {phase: self._blank_row(name, phase, count) for phase, count in self._token_counts.items()}

    def _with_figures(self, row: Row, result: PhaseResult) -> Row:
        """Return the row with a phase's time, and the rates that follow from it."""
        checkpoint, timing, (tokens,) = self.checkpoint, result.timing, row.shape
        passes = tokens if row.options["phase"] == GENERATING else math.ceil(tokens / MAX_PASS_TOKENS)
        weights = sum(math.prod(checkpoint.tensors[name].shape) for name in checkpoint.multiplied)
        head_weights = math.prod(checkpoint.tensors[checkpoint.head].shape)  # used for only the last token of a pass
        return dataclasses.replace(
            row,
            status="ok",
            seconds=timing.median,
            gflops=2 * ((weights - head_weights) * tokens + head_weights * passes) / timing.median / 1e9,
            gbps=passes * sum(map(checkpoint.bytes_of, checkpoint.multiplied)) / timing.median / 1e9,
            spread=timing.spread,
            seconds_low=timing.low,
            seconds_high=timing.high,
            samples=timing.samples,
            extras={RATE: tokens / timing.median, **result.extras},
            plans=list(result.plans),
        )

    def timed_rows(
        self, process: ModelProcess, rungs: ModelRungs, name: str, expected: Sequence[ExpectedLogits]
    ) -> list[Row]:
        """Return a row for the prompt and one for generating. They have figures only if the logits are right."""
        rows = self._blank_rows(name)
        try:
            verdict = process.call(
                protocol.check_and_time,
                rungs,
                self.limit,
                workload=self.workload,
                expected=expected,
                device=self.device,
            )
        except KernelFailure as error:
            return [failed(row, error).row for row in rows.values()]
        for phase, row in rows.items():
            checked = dataclasses.replace(row, error=verdict.error, error_limit=protocol.ERROR_LIMIT)
            if verdict.reason:
                rows[phase] = dataclasses.replace(checked, status="wrong", reason=verdict.reason)
            else:
                rows[phase] = self._with_figures(checked, verdict.phases[phase])
        return list(rows.values())

    def perplexity_row(self, process: ModelProcess, rungs: ModelRungs, name: str, text: Sequence[int]) -> Row:
        """Return a row with the perplexity of a text's tokens."""
        row = self._blank_row(name, PERPLEXITY, len(text))
        try:
            return self._with_figures(row, process.call(protocol.score_text, rungs, self.limit, text))
        except KernelFailure as error:
            return failed(row, error).row

    def peer_rows(self, timings: Mapping[str, Timing] | Unavailable) -> list[Row]:
        """Return the rows of llama.cpp's Vulkan backend, from its timings or from the reason that it has none."""
        driver, rows = f"{self.device.driver}, {build_name('Vulkan')}", self._blank_rows(PEER)
        for phase, pass_tokens in ((PROMPT, self.workload.pass_tokens), (GENERATING, 1)):
            sum_type = default_sum_type(self.device, activation_rows=pass_tokens)
            rows[phase] = dataclasses.replace(rows[phase], kind="peer", driver=driver, sum_dtype=sum_type)
        if isinstance(timings, Unavailable):
            return [dataclasses.replace(row, reason=str(timings)) for row in rows.values()]
        return [self._with_figures(row, PhaseResult(timing=timings[phase])) for phase, row in rows.items()]


def measure_peer(benches: Sequence[ModelBench]) -> list[Row]:
    """Return llama.cpp's rows for benches that differ only in their depth.

    llama.cpp loads the model once for all of them. Its output is not checked.
    """
    first = benches[0]
    try:
        by_depth = llama_cpp.time_phases(first.checkpoint, first.device, [bench.workload for bench in benches])
    except Unavailable as error:
        return [row for bench in benches for row in bench.peer_rows(error)]
    return [row for bench, timings in zip(benches, by_depth, strict=True) for row in bench.peer_rows(timings)]
