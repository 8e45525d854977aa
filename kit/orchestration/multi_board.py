"""Split a command into one benchmark for each board model, because different models cannot share a bundle."""

import dataclasses
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

from msgspec.structs import replace

from kit.base.errors import KitError
from kit.bundle.reader import INDEX_FILE, OpenBundle
from kit.orchestration.options import Options
from kit.orchestration.quick import get_local_bundle_path
from kit.runner.job import Event, EventHandler, Progress

BenchmarkFunction = Callable[[Options, EventHandler], OpenBundle]


def split_options_by_model(options: Options) -> dict[str, Options]:
    """Return the options for each board model, or {} if one bundle suffices. Each gets a subdirectory of `--out`."""
    has_model_bundles = options.out and any(Path(options.out).glob(f"*/{INDEX_FILE}"))
    boards_by_model = options.backend.group_by_model() if has_model_bundles or len(options.on) > 1 else {}
    if len(boards_by_model) == 1 and not has_model_bundles:
        return {}
    local_path = options.local or (get_local_bundle_path(options.out) if options.quick and options.out else None)
    return {
        model: dataclasses.replace(options, on=boards, out=options.out and Path(options.out, model), local=local_path)
        for model, boards in boards_by_model.items()
    }


def run_concurrently(
    benchmark_function: BenchmarkFunction, options_by_model: dict[str, Options], emit_event: EventHandler
) -> list[OpenBundle | KitError]:
    """Run `benchmark_function` for each board model in a thread. A failure is returned, and stops no other model."""
    futures = {model: Future[OpenBundle | KitError]() for model in options_by_model}

    def measure_model(model: str) -> None:
        def forward_event(event: Event) -> None:
            emit_event(event if isinstance(event, Progress) else replace(event, text=f"{model}: {event.text}"))

        try:
            futures[model].set_result(benchmark_function(options_by_model[model], forward_event))
        except KitError as error:
            futures[model].set_result(error)
        except BaseException as error:
            futures[model].set_exception(error)

    for model in options_by_model:
        # Daemon threads, because a thread pool would make Ctrl-C wait for the boards.
        Thread(target=measure_model, args=(model,), daemon=True).start()
    return [future.result() for future in futures.values()]
