# The shipped `denoise` weights: blind, for camera noise, white noise and JPEG. docs/weights.md has the commands.
name: shipped_denoise
model_type: MTSNetModel
scale: 1
num_gpu: 1
manual_seed: 0

datasets:
  train:
    name: photos
    type: MTSDegradedDataset
    dataroot_gt: datasets/photos/denoise/train/gt.lmdb
    grey_probability: 0.07
    degradations:
      - type: recolour
        target: true
        probability: 0.5
        gain: [0.35, 1.25]
        gamma: [0.7, 1.6]
        saturation: [0.5, 1.4]
        tint: [0.88, 1.14]
        haze: [0, 0.08]
        shuffle_probability: 0.25
      - type: one_of
        choices:
          - weight: 56  # white noise
            steps:
              - {type: resize, target: true, probability: 0.5, factor: [0.55, 1.1]}
              - {type: weave, target: true, probability: 0.04, period: [2.5, 9], contrast: [0.3, 3]}
              - type: one_of
                choices:
                  - {weight: 1, steps: [{type: gaussian_noise, sigma: [3, 12], quantise_probability: 0.5}]}
                  - {weight: 7, steps: [{type: gaussian_noise, sigma: [12, 30], quantise_probability: 0.3}]}
                  - {weight: 3, steps: [{type: gaussian_noise, sigma: [30, 56], quantise_probability: 0.3}]}
          - weight: 21  # a camera's own JPEG, often saved again
            steps:
              - &softer {type: resize, target: true, probability: 0.8, factor: [0.9, 3.5]}
              - &defocused {type: blur, target: true, probability: 0.45, sigma: [0.4, 2.5]}
              - &woven {type: weave, target: true, probability: 0.22, period: [2.5, 9], contrast: [0.06, 3]}
              - {type: camera_noise, sigma: [3, 14], luma_smoothing: [0.4, 1.8], chroma_smoothing: [0.5, 6], chroma_strength: [0.25, 1.2]}
              - type: one_of
                choices:
                  - {weight: 3, steps: [{type: jpeg, quality: [65, 85], shift_probability: 0.3}]}
                  - {weight: 2, steps: [{type: jpeg, quality: [85, 99], shift_probability: 0.3, full_chroma_probability: 0.4}]}
                  - {weight: 1, steps: [{type: quantise}]}
          - weight: 8  # developed from raw with little smoothing, and perhaps enlarged
            steps:
              - *softer
              - *defocused
              - *woven
              - type: one_of
                choices:
                  - {weight: 3, steps: [{type: camera_noise, sigma: [3, 40], luma_smoothing: 0, chroma_smoothing: 0, chroma_strength: [0.7, 1.2], sharpening: [0, 0.3]}]}
                  - {weight: 3, steps: [{type: camera_noise, sigma: [4, 28], luma_smoothing: [0, 1], chroma_smoothing: [0, 2.5]}]}
                  - {weight: 2, steps: [{type: camera_noise, sigma: [3, 20], grain: [1, 2.2]}]}
              - {type: jpeg, probability: 0.3, quality: [60, 98], shift_probability: 0.3, full_chroma_probability: 0.3}
              - {type: quantise}
          - weight: 11  # JPEG alone
            steps:
              - {type: resize, target: true, probability: 0.7, factor: [0.55, 1.5]}
              - type: one_of
                choices:
                  - {weight: 3, steps: [{type: jpeg, quality: [8, 35], shift_probability: 0.25}]}
                  - {weight: 1, steps: [{type: jpeg, quality: [35, 80], shift_probability: 0.25, full_chroma_probability: 0.2}]}
          - weight: 4  # clean
            steps: [{type: resize, target: true, probability: 0.7, factor: [0.55, 1]}, *woven]
    gt_size: 64
    batch_size_per_gpu: 16
    num_worker_per_gpu: 0
  val:
    name: held_out
    type: MTSGaussianNoiseDataset
    dataroot_gt: datasets/photos/denoise/val/gt.lmdb
    sigma_test: 25

network_g:
  type: MTSUNet
  widths: [24, 48, 96]
  depths: [1, 2, 3]

path:
  pretrain_network_g: ~

train:
  total_iter: 15000
  warmup_iter: 100
  ema_decay: 0.995
  optim_g: {type: SOAP, lr: 2.0e-3, weight_decay: 0.04, betas: [0.95, 0.99], interval: 50}
  # The wide convolutions have no norm, and at twice the full rate most of their units stop firing.
  lr_multipliers: {levels.1: 0.5, block.conv: 0.5}
  scheduler: {type: CosineAnnealingRestartCyclicLR, periods: [15000], restart_weights: [1], eta_mins: [1.0e-5]}
  pixel_opt: {type: LogMSELoss, ceiling: 38}
  grad_clip: 0.1

val:
  val_freq: 3000
  metrics:
    psnr: {type: calculate_psnr, crop_border: 0}

logger:
  print_freq: 200
  save_checkpoint_freq: 1000
  use_tb_logger: true
