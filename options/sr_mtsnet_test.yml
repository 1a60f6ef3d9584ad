# Scores the weights of sr_mtsnet.yml. Name them with --force_yml path:pretrain_network_g=FILE
name: sr_mtsnet_test
model_type: MTSNetModel
scale: 2
num_gpu: 1
manual_seed: 0

datasets:
  test_1:
    name: Set5
    type: MTSCleanDataset
    dataroot_gt: datasets/Set5

network_g:
  type: MTSNet
  embed_dim: 56
  depths: [4, 4, 4, 4]
  num_heads: 4
  mlp_ratio: 2.2
  upscale: 2
  upsampler: pixelshuffledirect

path:
  pretrain_network_g: ~
  param_key_g: params_ema

val:
  save_img: false
  pbar: true
  metrics:
    psnr: {type: calculate_psnr, crop_border: 2, test_y_channel: true}
    ssim: {type: calculate_ssim, crop_border: 2, test_y_channel: true}
