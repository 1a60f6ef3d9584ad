# The paper's denoising recipe, for 8 GPUs. scripts/prepare_denoising.sh makes the data.
name: denoise_mtsnet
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
  type: MTSNet
  embed_dim: 56
  depths: [4]
  num_heads: 4
  mlp_ratio: 2.2

path:
  pretrain_network_g: ~
  resume_state: ~

train:
  total_iter: 1200000
  optim_g: {type: AdamW, lr: 1.0e-3, weight_decay: 0, betas: [0.9, 0.999]}
  scheduler:
    type: CosineAnnealingRestartCyclicLR
    periods: [200000, 200000, 200000, 200000, 200000, 200000]
    restart_weights: [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]
    eta_mins: [5.0e-4, 2.5e-4, 1.25e-4, 6.25e-5, 3.125e-5, 1.5625e-5]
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
