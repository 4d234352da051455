# The default: small crops, a fine grid with one anchor, and hard negatives mined from the model's own mistakes.
recipe: fast

model: resnet18
weights: imagenet
seed: 42

model_mpp: 0.35
stride: 8
deepest_stride: 16
head_channels: 96
head_depth: 1

box_px: 36
anchors_px: [36]
positive_iou: 0.5
negative_iou: 0.25
focal_alpha: 0.5
focal_gamma: 2

crop_px: 96
crops_per_epoch: 4000
at_cell: 0.35
at_hard_negative: 0.45
jitter_px: 28
rotation_degrees: 180
zoom: [0.85, 1.2]
blur_px: 1.0
stain_scale: 0.3
stain_shift: 0.075
mine_tiles: 40

epochs: 10
batch_size: 32
opt: adamw
lr: auto
opt_betas: [0.9, 0.99]
weight_decay: 0.05
sched: cosine
sched_on_updates: true
warmup_epochs: auto
freeze_stride: auto
eval_metric: last

test_views: 4
radius: 7.5 um
threshold_on: [val]
threshold_smoothing: 0.2

channels_last: true
fused: true
