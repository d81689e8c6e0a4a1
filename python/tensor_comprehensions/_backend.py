"""The back end for `torch.compile`, which imports PyTorch only when it is used."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

from ._options import MappingOptionsFactory
from ._program import Function, define

_log = logging.getLogger("tensor_comprehensions")
_KEPT_REGIONS = 1024


class Backend:
    """Compiles plain PyTorch, as in `torch.compile(model, backend=Backend())`. The arguments are as for
    `define`."""

    __name__ = "tc"

    def __init__(
        self,
        mapping_options_factory: MappingOptionsFactory | None = None,
        *,
        device: str | None = None,
        strict: bool = False,
    ) -> None:
        @functools.lru_cache(maxsize=_KEPT_REGIONS)
        def define_region(source: str) -> Function:
            return define(source, mapping_options_factory, device=device, strict=strict)["region"]

        self._define = define_region
        self._regions: dict[str, Any] = {}
        self.fallbacks: list[str] = []
        """What has been left to PyTorch so far, and why."""

    def __call__(self, graph: Any, example_inputs: Sequence[Any]) -> Callable[..., Any]:
        from ._torch.backend.compiled import Compiled

        return Compiled(graph, self._define, self._record)

    def _record(self, regions: Sequence[Any], fallbacks: Sequence[str]) -> None:
        self._regions.update({region.function._program._source: region for region in regions})
        self._regions = dict(list(self._regions.items())[-_KEPT_REGIONS:])
        for fallback in fallbacks:
            if fallback not in self.fallbacks:
                self.fallbacks.append(fallback)
                _log.info("PyTorch runs %s", fallback)

    @property
    def sources(self) -> list[str]:
        """The programs that it has written so far."""
        return list(self._regions)

    def explain(self, arch: str | None = None) -> str:
        """For people: the fallbacks, and each program with the schedules of its untuned passes."""
        from ._torch.backend.compiled import passes_of

        parts = [f"PyTorch runs {fallback}\n" for fallback in self.fallbacks]
        for source, region in self._regions.items():
            parts += [
                source,
                *(
                    f"{function.__name__}: {call.explain({}, arch)}"
                    for function, call in passes_of(region, True)
                ),
            ]
        return "\n".join(parts)


backend = Backend()
