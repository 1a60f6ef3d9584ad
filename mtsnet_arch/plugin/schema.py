"""The keys of an option file, and their types."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

Fraction = Annotated[float, Field(ge=0, le=1)]
Counts = Annotated[list[PositiveInt], Field(min_length=1)]


class Section(BaseModel):
    """Unknown keys pass here; `checks` judges them, because other people's classes may read them."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False)


class Built(Section):
    """A `type`, and that class's own arguments."""

    type: str


class Dataset(Section):
    name: str
    type: str
    dataroot_gt: str | None = None
    dataroot_lq: str | None = None
    io_backend: dict[str, Any] | None = None
    filename_tmpl: str = "{}"
    meta_info_file: str | None = None
    gt_size: PositiveInt | None = None
    use_hflip: bool = True
    use_rot: bool = True
    use_shuffle: bool = True
    batch_size_per_gpu: PositiveInt | None = None
    num_worker_per_gpu: NonNegativeInt | None = None
    dataset_enlarge_ratio: PositiveInt = 1
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    num_prefetch_queue: PositiveInt = 1
    pin_memory: bool = False
    persistent_workers: bool = False
    in_ch: Literal[1, 3] = 3
    sigma_type: Literal["constant", "random", "choice"] = "constant"
    sigma_range: NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None
    sigma_test: NonNegativeFloat | None = None
    quantise_probability: Fraction = 0
    grey_probability: Fraction = 0
    iters: Counts | None = None
    gt_sizes: Counts | None = None
    mini_batch_sizes: Counts | None = None
    phase: str | None = None
    scale: PositiveInt = 1

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        stages = {"iters": self.iters, "gt_sizes": self.gt_sizes, "mini_batch_sizes": self.mini_batch_sizes}
        if len({len(values or ()) for values in stages.values()}) > 1:
            raise ValueError("iters, gt_sizes and mini_batch_sizes must each have one entry per stage")
        for name, limit in (("gt_sizes", "gt_size"), ("mini_batch_sizes", "batch_size_per_gpu")):
            if max(stages[name] or [0]) > (getattr(self, limit) or 0):
                raise ValueError(f"{name} {stages[name]} may not exceed {limit}, which is {getattr(self, limit)}")
        for name, sizes in (("gt_size", [self.gt_size or 0]), ("gt_sizes", self.gt_sizes or [])):
            if any(size % self.scale for size in sizes):
                raise ValueError(f"{name} {getattr(self, name)} must be a multiple of scale {self.scale}")
        return self


class Paths(Section):
    pretrain_network_g: str | None = None
    param_key_g: str | None = None
    strict_load_g: bool | None = True
    resume_state: str | None = None
    ignore_resume_networks: list[str] | None = None
    # BasicSR fills in the rest; the two roots may be given.
    experiments_root: str | None = None
    results_root: str | None = None
    models: str | None = None
    training_states: str | None = None
    log: str | None = None
    visualization: str | None = None


class Optimiser(Built):
    lr: PositiveFloat
    weight_decay: NonNegativeFloat = 0
    eps: PositiveFloat = 1e-8
    betas: list[Fraction] | None = None


class Scheduler(Built):
    periods: Counts | None = None
    restart_weights: list[NonNegativeFloat] | None = None
    eta_mins: list[NonNegativeFloat] | None = None
    eta_min: NonNegativeFloat = 0
    milestones: list[NonNegativeInt] | None = None
    gamma: PositiveFloat = 0.1


class Loss(Built):
    loss_weight: NonNegativeFloat = 1
    eps: PositiveFloat = 1e-12


class Train(Section):
    total_iter: PositiveInt
    warmup_iter: int = -1
    ema_decay: Annotated[float, Field(ge=0, lt=1)] = 0
    optim_g: Optimiser
    scheduler: Scheduler
    pixel_opt: Loss | None = None
    perceptual_opt: Built | None = None
    grad_clip: PositiveFloat | None = None
    accumulation_steps: PositiveInt = 1
    precision: Literal["float32", "bfloat16", "float16"] = "float32"
    compile: bool = False
    max_skipped_steps: PositiveInt = 5
    lr_multipliers: dict[str, NonNegativeFloat] | None = None


class Metric(Built):
    crop_border: NonNegativeInt = 0
    test_y_channel: bool = False
    better: Literal["higher", "lower"] = "higher"
    input_order: Literal["HWC"] = "HWC"


class Validation(Section):
    val_freq: PositiveInt | None = None
    save_img: bool = False
    suffix: str | None = None
    pbar: bool = False
    metrics: dict[str, Metric] | None = None
    tile: PositiveInt | None = None
    round_output: bool = True


class Logger(Section):
    print_freq: PositiveInt
    save_checkpoint_freq: PositiveInt
    use_tb_logger: bool
    wandb: dict[str, Any] | None = None


class Distribution(Section):
    backend: str = "nccl"
    port: PositiveInt = 29500


class Options(Section):
    name: str
    model_type: str
    scale: PositiveInt = 1
    num_gpu: NonNegativeInt | Literal["auto"]
    manual_seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    datasets: dict[str, Dataset]
    network_g: Built
    path: Paths
    train: Train | None = None
    val: Validation | None = None
    logger: Logger | None = None
    dist_params: Distribution | None = None
    find_unused_parameters: bool = False
    measurement_noise: NonNegativeFloat = 0
    # Set by BasicSR or the launcher.
    dist: bool = False
    rank: int = 0
    world_size: int = 1
    auto_resume: bool = False
    is_train: bool = True
    root_path: str | None = None


# Stock models would ignore these in silence.
MODEL_ONLY_KEYS = {
    Options: {"measurement_noise"},
    Train: {"grad_clip", "accumulation_steps", "precision", "compile", "max_skipped_steps", "lr_multipliers"},
    Validation: {"tile", "round_output"},
    Dataset: {"iters", "gt_sizes", "mini_batch_sizes"},
}
