# The SwinIR that the paper compares with, on MTSNet's denoising recipe at a fifth of its learning rate.
name: denoise_swinir
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: WED_DIV2K_Flickr2K_BSD500
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/denoise_lmdb/gt.lmdb
    sigma_type: constant
    sigma_range: 25
    gt_size: 384
    batch_size_per_gpu: 4
    paper_batch_size: 32
    num_worker_per_gpu: 4
    pin_memory: true
    iters: [1000000, 200000]
    gt_sizes: [256, 384]
    mini_batch_sizes: [4, 2]
  val:
    name: Kodak24
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/Kodak24
    sigma_test: 25

network_g:
  type: SwinIR
  upscale: 1
  img_size: 256
  window_size: 8
  embed_dim: 90
  depths: [4]
  num_heads: [6]
  mlp_ratio: 2

path:
  pretrain_network_g: ~
  resume_state: ~

train:
  total_iter: 1200000
  optim_g: {type: AdamW, lr: 2.0e-4, weight_decay: 0, betas: [0.9, 0.999]}
  scheduler:
    type: CosineAnnealingRestartCyclicLR
    periods: [200000, 200000, 200000, 200000, 200000, 200000]
    restart_weights: [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]
    eta_mins: [1.0e-4, 5.0e-5, 2.5e-5, 1.25e-5, 6.25e-6, 3.125e-6]
  pixel_opt: {type: L1Loss, reduction: sum}
  grad_clip: 0.1
  precision: bfloat16

val:
  val_freq: 10000
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}

logger:
  print_freq: 100
  save_checkpoint_freq: 5000
  use_tb_logger: true
