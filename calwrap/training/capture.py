"""Replay the training step as a CUDA graph, which spares a small network most of its launch overhead."""

from collections.abc import Callable

import torch

from calwrap.schema.errors import CalwrapError, cause
from calwrap.system.notices import warn

Step = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
WARM_UP = 3  # real steps before capture, in which cuDNN chooses kernels and the optimiser makes its state


class CapturedStep:
    """Stands in for `step`. A batch of another size than the first, such as an epoch's last, runs uncaptured."""

    def __init__(self, step: Step, generator: torch.Generator) -> None:
        self._step, self._generator = step, generator
        self._inputs: tuple[torch.Tensor, ...] = ()
        self._steps, self._failed = 0, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        self._inputs = self._inputs or (torch.empty_like(pixels), torch.empty_like(labels))
        if self._failed or pixels.shape != self._inputs[0].shape:
            return self._step(pixels, labels)
        self._inputs[0].copy_(pixels)
        self._inputs[1].copy_(labels)
        self._steps += 1
        if self._steps <= WARM_UP:
            return self._on_side_stream()
        if self._graph is None:
            try:
                self._graph = self._captured()
            except (RuntimeError, CalwrapError) as error:  # some networks read values back as they run
                warn(f"The step cannot be captured as a CUDA graph ({cause(error)}), so it runs without one.")
                self._failed = True
                return self._step(pixels, labels)
        self._graph.replay()
        return self._output

    def _on_side_stream(self) -> torch.Tensor:
        stream = torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            output = self._step(*self._inputs)
        torch.cuda.current_stream().wait_stream(stream)
        return output

    def _captured(self) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(self._generator)  # or each replay would draw the same numbers
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):  # a loader's thread may be pinning memory
            self._output = self._step(*self._inputs)
        return graph
