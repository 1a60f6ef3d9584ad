# The shipped `denoise` weights: blind, sigma 0 to 50. scripts/split_photos.py prepares the data.
name: shipped_denoise
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: BSDS_and_T91
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/photos/full/train/gt.lmdb
    sigma_type: random
    sigma_range: [0, 50]
    quantise_probability: 0.3
    gt_size: 64
    batch_size_per_gpu: 2
    num_worker_per_gpu: 0
  val:
    name: held_out
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/photos/full/val/gt.lmdb
    sigma_test: 25

network_g:
  type: MTSNet

path:
  pretrain_network_g: ~

train:
  total_iter: 500
  warmup_iter: 50
  optim_g: {type: AdamW, lr: 3.0e-3, weight_decay: 0, betas: [0.9, 0.99]}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [500], restart_weights: [1], eta_mins: [1.0e-5]}
  pixel_opt: {type: LogMSELoss}
  grad_clip: 0.1

val:
  val_freq: 5000
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 100
  save_checkpoint_freq: 1000
  use_tb_logger: true
