# The second stage of the shipped cs-10 weights: two more rounds. docs/weights.md has the commands.
name: shipped_cs_rounds
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 1

datasets:
  train:
    name: mixed
    type: MTSCleanDataset
    dataroot_gt: datasets/photos/mixed/train/gt.lmdb
    gt_size: 128
    batch_size_per_gpu: 8
    num_worker_per_gpu: 0
    iters: [500, 800]
    gt_sizes: [64, 128]
    mini_batch_sizes: [8, 2]
  val:
    name: held_out
    type: MTSCleanDataset
    dataroot_gt: datasets/photos/mixed/val/gt.lmdb

network_g:
  type: MTSCSNet
  ratio: 0.1
  window_sizes: [64]
  num_terms: 24
  num_blocks: 1
  num_rounds: 3
  refiner: {embed_dim: 32, mlp_ratio: 2, window_sizes: [8, 32], num_terms: 1, stem_window_sizes: [8], stem_terms: 1, img_range: 16}

path:
  pretrain_network_g: three_rounds.safetensors

train:
  total_iter: 1300
  warmup_iter: 50
  ema_decay: 0.99
  optim_g: {type: SOAP, lr: 2.0e-3}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [500, 800], restart_weights: [1, 1], eta_mins: [2.0e-3, 2.0e-5]}
  # Measurement files name their operator, so it must not move.
  lr_multipliers: {sensing: 0, gate: 0.003, back_projection: 0.01}
  # One patch in ten has noise, so that the rounds do not come to rely on exact measurements.
  measurement_noises: [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1.5, 5]
  pixel_opt: {type: LogMSELoss}
  grad_clip: 0.1

val:
  val_freq: 1300
  round_output: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 100
  save_checkpoint_freq: 500
  use_tb_logger: true
