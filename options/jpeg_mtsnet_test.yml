# Scores the weights of jpeg_mtsnet.yml. Name them with --force_yml path:pretrain_network_g=FILE
name: jpeg_mtsnet_test
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  test_1:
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
  param_key_g: params_ema

val:
  save_img: false
  pbar: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}
