"""What the log says at the start, where a run will not be what its user may expect."""

from collections.abc import Iterator

from mtsnet_arch.plugin.options.schema import Options


def notes_on_recipe(options: Options, steps_done: int, ranks: int) -> Iterator[str]:
    assert options.train is not None
    train, dataset = options.train, options.datasets["train"]
    if train.scheduler.periods:
        end = sum(train.scheduler.periods)
        if (past := train.total_iter - max(end, steps_done)) > 0:
            yield (
                f"{past:,} of the steps lie past the schedule, which ends at iteration {end:,}, and run at its lowest "
                "rate. Extend train:scheduler:periods to cover them."
            )
    batch = dataset.batch_size_per_gpu or 1
    if dataset.paper_batch_size and batch * ranks < dataset.paper_batch_size:
        factor = -(-dataset.paper_batch_size // (batch * ranks))
        overrides = [f"datasets:train:batch_size_per_gpu={batch * factor}"]
        if dataset.mini_batch_sizes:
            sizes = ",".join(str(size * factor) for size in dataset.mini_batch_sizes)
            overrides.append(f"'datasets:train:mini_batch_sizes=[{sizes}]'")
        if options.model_type == "MTSNetModel":
            overrides.append(f"train:accumulation_steps={train.accumulation_steps * factor}")
        yield (
            f"A batch is {batch * ranks} on {ranks} rank(s), smaller than the paper's {dataset.paper_batch_size}. "
            f"To make it up, add --force_yml {' '.join(overrides)}"
        )
