# Scores the weights of cs_mtsnet.yml. Name them with --force_yml path:pretrain_network_g=FILE
name: cs_mtsnet_test
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  test_1:
    name: DIV2K_256
    type: MTSCleanDataset
    dataroot_gt: datasets/DIV2K_256

network_g:
  type: MTSCSNet
  ratio: 0.1
  num_terms: 12
  num_blocks: 3

path:
  pretrain_network_g: ~
  param_key_g: params_ema

val:
  save_img: false
  pbar: true
  round_output: false
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}
    ssim: {type: calculate_ssim, crop_border: 0}
