# What scripts/quickstart.sh runs: a short run of denoising on the photos that scikit-image ships.
name: quickstart
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: photos
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/quickstart/train
    sigma_type: constant
    sigma_range: 25
    gt_size: 64
    batch_size_per_gpu: 2
    num_worker_per_gpu: 1
  val:
    name: held_out
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/quickstart/val
    sigma_test: 25

network_g:
  type: MTSNet

path:
  pretrain_network_g: ~

train:
  total_iter: 400
  warmup_iter: 20
  optim_g: {type: AdamW, lr: 3.0e-3, weight_decay: 0, betas: [0.9, 0.99]}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [400], restart_weights: [1], eta_mins: [1.0e-5]}
  pixel_opt: {type: L1Loss}
  grad_clip: 0.1

val:
  val_freq: 100
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}

logger:
  print_freq: 50
  save_checkpoint_freq: 200
  use_tb_logger: true
