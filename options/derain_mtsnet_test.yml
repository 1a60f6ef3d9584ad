# Scores the weights of derain_mtsnet.yml. Name them with --force_yml path:pretrain_network_g=FILE
name: derain_mtsnet_test
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  test_1:
    name: Test100
    type: MTSPairedDataset
    dataroot_gt: datasets/Rain13K/test/Test100/target
    dataroot_lq: datasets/Rain13K/test/Test100/input
  test_2:
    name: Rain100H
    type: MTSPairedDataset
    dataroot_gt: datasets/Rain13K/test/Rain100H/target
    dataroot_lq: datasets/Rain13K/test/Rain100H/input
  test_3:
    name: Rain100L
    type: MTSPairedDataset
    dataroot_gt: datasets/Rain13K/test/Rain100L/target
    dataroot_lq: datasets/Rain13K/test/Rain100L/input
  test_4:
    name: Test1200
    type: MTSPairedDataset
    dataroot_gt: datasets/Rain13K/test/Test1200/target
    dataroot_lq: datasets/Rain13K/test/Test1200/input
  test_5:
    name: Test2800
    type: MTSPairedDataset
    dataroot_gt: datasets/Rain13K/test/Test2800/target
    dataroot_lq: datasets/Rain13K/test/Test2800/input

network_g:
  type: MTSNet
  embed_dim: 56
  depths: [4, 4, 4, 4, 4, 4]
  num_heads: 4
  mlp_ratio: 2.2

path:
  pretrain_network_g: ~
  param_key_g: params_ema

val:
  save_img: false
  pbar: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 0, test_y_channel: true}
