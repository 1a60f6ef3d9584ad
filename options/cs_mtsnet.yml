# Compressive sensing at a true 10%, from a DCT start. scripts/prepare_denoising.sh makes the data.
name: cs_mtsnet
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: photos
    type: MTSCleanDataset
    dataroot_gt: datasets/denoise_lmdb/gt.lmdb
    gt_size: 256
    batch_size_per_gpu: 2
    num_worker_per_gpu: 4
    pin_memory: true
  val:
    name: Set5
    type: MTSCleanDataset
    dataroot_gt: datasets/Set5

network_g:
  type: MTSCSNet
  ratio: 0.1
  num_terms: 12
  num_blocks: 3
  nonlinearity: mhg

path:
  pretrain_network_g: ~
  resume_state: ~

train:
  total_iter: 30000
  optim_g: {type: Adam, lr: 5.0e-4, weight_decay: 0, betas: [0.9, 0.999]}
  scheduler:
    type: CosineAnnealingRestartLR
    periods: [30000]
    restart_weights: [1]
    eta_min: 1.0e-7
  pixel_opt: {type: L1Loss, reduction: sum}
  grad_clip: 0.1
  precision: bfloat16
  lr_multipliers: {sensing: 0.1, gate: 0.1, back_projection: 0.1}

val:
  val_freq: 2000
  save_img: false
  round_output: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}

logger:
  print_freq: 100
  save_checkpoint_freq: 2000
  use_tb_logger: true
