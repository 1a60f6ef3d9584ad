# A small SwinIR file with only `type` changed, under stock SwinIRModel and PairedImageDataset.
# Data: mtsnet prepare --gt FOLDER -o datasets/BSDS_x2 --scale 2, and the same for Set5.
name: sr_small_swapped
model_type: SwinIRModel
scale: 2
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: BSDS
    type: PairedImageDataset
    dataroot_gt: datasets/BSDS_x2/gt.lmdb
    dataroot_lq: datasets/BSDS_x2/lq.lmdb
    io_backend: {type: lmdb}
    gt_size: 128
    use_hflip: true
    use_rot: true
    batch_size_per_gpu: 1
    num_worker_per_gpu: 0
  val:
    name: Set5
    type: PairedImageDataset
    dataroot_gt: datasets/Set5_x2/gt.lmdb
    dataroot_lq: datasets/Set5_x2/lq.lmdb
    io_backend: {type: lmdb}

network_g:
  type: MTSNet
  upscale: 2
  in_chans: 3
  img_size: 64
  window_size: 8
  img_range: 1.
  depths: [2]
  embed_dim: 24
  num_heads: [2]
  mlp_ratio: 2
  upsampler: pixelshuffledirect
  resi_connection: 1conv

path:
  pretrain_network_g: ~

train:
  total_iter: 5000
  warmup_iter: 100
  optim_g: {type: Adam, lr: 3.0e-3, betas: [0.9, 0.99]}
  scheduler: {type: CosineAnnealingRestartLR, periods: [5000], restart_weights: [1], eta_min: 1.0e-6}
  pixel_opt: {type: L1Loss}

val:
  val_freq: 5000
  save_img: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 2, test_y_channel: true}

logger:
  print_freq: 500
  save_checkpoint_freq: 1000
  use_tb_logger: true
