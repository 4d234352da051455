# The default: small crops, a fine grid with one anchor, hard negatives mined from the model's own mistakes, and a
# classifier on the candidates.
recipe: fast

model: resnet18
weights: imagenet
seed: 42

model_mpp: 0.45
stride: 8
deepest_stride: 16
head_channels: 96
head_depth: 1
head_norm: true           # without it, the rate that suits the backbone can make the heads diverge
second_stage: true

box_px: 28
anchors_px: [28]
positive_iou: 0.45
negative_iou: 0.15
focal_alpha: 0.5
focal_gamma: 2
box_weight: 0.1

crop_px: 64
mosaic: true
glass: true
crops_per_epoch: 6000
at_cell: 0.35
at_hard_negative: 0.45
case_balance: 0.5
jitter_px: 14
rotation_degrees: 180
zoom: [0.85, 1.2]
shrink: 0.35              # or the model learns that a mitosis is large, as it is in the few tumours that it sees
stretch: 0.25
blur_px: 1.0
stain_scale: 0.3
stain_shift: 0.075
scanner_jitter: 1
mine_tiles: 27

epochs: 8
batch_size: 32
opt: adamw
lr: auto
opt_betas: [0.9, 0.99]
weight_decay: 0.05
clip_grad: 2
sched: cosine
sched_on_updates: true
warmup_epochs: auto
freeze_stride: auto
eval_metric: last
val_tiles: 32

context_px: 32            # enough, since in a mosaic of small crops the network learns to look no further
test_views: 4
views_above: 0.4          # the second stage, and then its further views, see only what still scores above this
radius: 7.5 um
threshold_on: [val]
threshold_smoothing: 0.2

channels_last: true
fused: true
