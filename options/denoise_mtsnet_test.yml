# Scores the weights of denoise_mtsnet.yml. Name them with --force_yml path:pretrain_network_g=FILE
name: denoise_mtsnet_test
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  test_1:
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
  param_key_g: params_ema

val:
  save_img: false
  pbar: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}
