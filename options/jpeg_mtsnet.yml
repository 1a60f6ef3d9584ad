# Removing JPEG artefacts in colour, which is not in the paper. As for SwinIR, a network learns one quality, with the
# Charbonnier loss. scripts/prepare_denoising.sh makes the data. For grey, set network_g:in_chans to 1.
name: jpeg_mtsnet
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: WED_DIV2K_Flickr2K_BSD500
    type: MTSDegradedDataset
    dataroot_gt: datasets/denoise_lmdb/gt.lmdb
    degradations: [{type: jpeg, quality: 20, shift_probability: 0.5}]
    gt_size: 128
    batch_size_per_gpu: 8
    num_worker_per_gpu: 4
    pin_memory: true
  val:
    name: LIVE1
    type: MTSDegradedDataset
    dataroot_gt: datasets/LIVE1
    degradations: [{type: jpeg, quality: 20}]

network_g:
  type: MTSNet
  embed_dim: 56
  depths: [4, 4, 4, 4]
  num_heads: 4
  mlp_ratio: 2.2

path:
  pretrain_network_g: ~
  resume_state: ~

train:
  total_iter: 800000
  optim_g: {type: AdamW, lr: 1.0e-3, weight_decay: 0, betas: [0.9, 0.999]}
  scheduler:
    type: CosineAnnealingRestartCyclicLR
    periods: [150000, 150000, 150000, 150000, 100000, 100000]
    restart_weights: [1, 0.5, 0.25, 0.125, 0.0625, 0.03125]
    eta_mins: [5.0e-4, 2.5e-4, 1.25e-4, 6.25e-5, 3.125e-5, 1.5625e-5]
  pixel_opt: {type: CharbonnierLoss, eps: 1.0e-6, reduction: sum}
  grad_clip: 0.1
  precision: bfloat16
  ema_decay: 0.999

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
