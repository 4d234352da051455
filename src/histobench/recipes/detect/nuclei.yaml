# For cells that lie close together, such as every nucleus: a grid of 2 um, small boxes, and larger crops, since a
# nucleus's class is told largely by its neighbours.
recipe: nuclei

model: resnet18
weights: imagenet
seed: 42

model_mpp: 0.5
stride: 4
deepest_stride: 16
head_channels: 64
head_depth: 1
head_norm: true

box_px: 12
anchors_px: [12]
positive_iou: 0.45
negative_iou: 0.3
focal_alpha: 0.5
focal_gamma: 2
box_weight: 0.1

crop_px: 96
mosaic: true
glass: true
crops_per_epoch: 2400
at_cell: 0.6
at_hard_negative: 0
jitter_px: 24
rotation_degrees: 180
zoom: [0.9, 1.15]
blur_px: 0.8
stain_scale: 0.15
stain_shift: 0.03
scanner_jitter: 0.4
val_tiles: 32

epochs: 8
batch_size: 16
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

tile_px: 1024
context_px: 64
test_views: 4
min_score: 0.05
radius: 3 um
threshold_on: [val]
threshold_range: [0.06, 0.98]

channels_last: true
fused: true
