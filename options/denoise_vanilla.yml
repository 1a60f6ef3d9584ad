# The paper's vanilla MTS network, for 8 GPUs. For its CNN: --force_yml network_g:type=VanillaCNN name=...
name: denoise_vanilla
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
    gt_size: 256
    batch_size_per_gpu: 4
    paper_batch_size: 32
    num_worker_per_gpu: 4
    pin_memory: true
  val:
    name: Kodak24
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/Kodak24
    sigma_test: 25

network_g:
  type: VanillaMTSNet
  num_layers: 4

path:
  pretrain_network_g: ~
  resume_state: ~

train:
  total_iter: 600000
  optim_g: {type: AdamW, lr: 1.0e-3, weight_decay: 0, betas: [0.9, 0.999]}
  scheduler:
    type: MultiStepLR
    milestones: [150000, 300000, 450000]
    gamma: 0.1
  pixel_opt: {type: L1Loss, reduction: sum}
  grad_clip: 0.1
  precision: bfloat16
  ema_decay: 0.9999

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
