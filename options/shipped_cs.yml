# The first stage of the shipped cs-10 weights: one round. docs/weights.md has the commands, and those for the others.
name: shipped_cs
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: BSDS_and_T91
    type: MTSCleanDataset
    dataroot_gt: datasets/photos/halved/train/gt.lmdb
    gt_size: 128
    batch_size_per_gpu: 2
    num_worker_per_gpu: 0
    iters: [11000, 2000]
    gt_sizes: [64, 128]
    mini_batch_sizes: [2, 1]
  val:
    name: held_out
    type: MTSCleanDataset
    dataroot_gt: datasets/photos/halved/val/gt.lmdb

network_g:
  type: MTSCSNet
  ratio: 0.1
  window_sizes: [64]
  num_terms: 24
  num_blocks: 1
  # Narrow, with few terms, for a short training on a CPU.
  refiner: {embed_dim: 32, mlp_ratio: 2, window_sizes: [8, 32], num_terms: 1, stem_window_sizes: [8], stem_terms: 1, img_range: 16}

path:
  pretrain_network_g: ~

train:
  total_iter: 13000
  warmup_iter: 50
  optim_g: {type: AdamW, lr: 2.5e-3, weight_decay: 0, betas: [0.9, 0.99]}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [13000], restart_weights: [1], eta_mins: [1.0e-6]}
  lr_multipliers: {sensing: 0.03, gate: 0.01, back_projection: 0.03}
  pixel_opt: {type: LogMSELoss}
  grad_clip: 0.1

val:
  val_freq: 2000
  round_output: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 500
  save_checkpoint_freq: 1000
  use_tb_logger: true
