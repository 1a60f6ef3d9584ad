# The start of the shipped `denoise` weights: white noise alone. docs/weights.md has the commands.
name: denoise_start
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: BSDS_and_T91
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/photos/full/train/gt.lmdb
    sigma_type: choice
    sigma_range: [0, 2, 5, 8, 11, 14, 17, 20, 22, 24, 26, 28, 30, 33, 36, 40, 43, 46, 50]
    quantise_probability: 0.3
    grey_probability: 0.06
    gt_size: 64
    batch_size_per_gpu: 8
    num_worker_per_gpu: 0
    iters: [24000, 12000]
    gt_sizes: [32, 64]
    mini_batch_sizes: [8, 3]
  val:
    name: held_out
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/photos/full/val/gt.lmdb
    sigma_test: 25

network_g:
  type: MTSNet
  # Narrow, with few terms: in equal time on a CPU it learns more than the paper's block.
  embed_dim: 40
  mlp_ratio: 2
  window_sizes: [8, 32]
  num_terms: 1
  stem_window_sizes: [8, 32]
  stem_terms: 2

path:
  pretrain_network_g: ~

train:
  total_iter: 36000
  warmup_iter: 100
  ema_decay: 0.998
  optim_g: {type: AdamW, lr: 2.5e-3, weight_decay: 0, betas: [0.9, 0.99]}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [36000], restart_weights: [1], eta_mins: [1.0e-5]}
  pixel_opt: {type: LogMSELoss, ceiling: 42}
  grad_clip: 0.1

val:
  val_freq: 9000
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 500
  save_checkpoint_freq: 1000
  use_tb_logger: true
