"""The keys of an option file, their types and their limits."""

from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
)

MAX_SIDE, MAX_BATCH, MAX_BATCH_PIXELS, MAX_WORKERS, MAX_STEPS, MAX_SCALE = 8192, 65536, 2**28, 256, 10**12, 64

Fraction = Annotated[float, Field(ge=0, le=1)]
Counts = Annotated[list[PositiveInt], Field(min_length=1, max_length=1000)]
Name = Annotated[str, Field(max_length=200)]
Scale = Annotated[int, Field(gt=0, le=MAX_SCALE)]


class Section(BaseModel):
    """Unknown keys pass here; `keys` judges them, because other people's classes may read them."""

    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True, allow_inf_nan=False, protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _keep_flags_from_counting(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (kind, *get_args(kind)):
            raise ValueError("Input cannot be true or false")
        return value


class Built(Section):
    """A `type`, and that class's own arguments."""

    type: str


class Dataset(Section):
    name: Name
    type: str
    dataroot_gt: str | None = None
    dataroot_lq: str | None = None
    io_backend: dict[str, Any] | None = None
    filename_tmpl: str = "{}"
    meta_info_file: str | None = None
    gt_size: Annotated[int, Field(gt=0, le=MAX_SIDE)] | None = None
    use_hflip: bool = True
    use_rot: bool = True
    use_shuffle: bool = True
    batch_size_per_gpu: Annotated[int, Field(gt=0, le=MAX_BATCH)] | None = None
    paper_batch_size: PositiveInt | None = None
    num_worker_per_gpu: Annotated[int, Field(ge=0, le=MAX_WORKERS)] | None = None
    dataset_enlarge_ratio: PositiveInt = 1
    prefetch_mode: Literal["cpu", "cuda"] | None = None
    num_prefetch_queue: Annotated[int, Field(gt=0, le=MAX_WORKERS)] = 1
    pin_memory: bool = False
    persistent_workers: bool = False
    in_ch: Literal[1, 3] = 3
    sigma_type: Literal["constant", "random", "choice"] = "constant"
    sigma_range: NonNegativeFloat | Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None
    sigma_test: NonNegativeFloat | None = None
    quantise_probability: Fraction = 0
    grey_probability: Fraction = 0
    degradations: list[Any] | None = None  # parse_steps checks them
    iters: Counts | None = None
    gt_sizes: Counts | None = None
    mini_batch_sizes: Counts | None = None
    phase: str | None = None
    scale: Scale = 1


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
    total_iter: Annotated[int, Field(gt=0, le=MAX_STEPS)]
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
    measurement_noises: Annotated[list[NonNegativeFloat], Field(min_length=1)] | None = None


class Metric(Built):
    crop_border: NonNegativeInt = 0
    test_y_channel: bool = False
    better: Literal["higher", "lower"] | None = None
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
    port: Annotated[int, Field(gt=0, lt=2**16)] = 29500


class Options(Section):
    name: Name
    model_type: str
    imports: list[str] | None = None
    scale: Scale = 1
    num_gpu: NonNegativeInt | Literal["auto"]
    manual_seed: Annotated[int, Field(ge=0, lt=2**31)] | None = None
    datasets: dict[str, Dataset]
    network_g: Built
    path: Paths = Field(default_factory=Paths)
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

    @property
    def scored_sets(self) -> dict[str, Dataset]:
        return {phase: dataset for phase, dataset in self.datasets.items() if phase != "train"}


SECTIONS: dict[str, type[Section]] = {
    "path": Paths,
    "train": Train,
    "val": Validation,
    "logger": Logger,
    "dist_params": Distribution,
}
