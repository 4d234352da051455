# The RetinaNet of Bertram et al. 2020 (arXiv 2007.05351), as its paper and its released code give it.
# Values marked * come from the same group's later MIDOG script, and values marked ** are ours.
recipe: tupac

model: resnet18           # the paper's weights are resnet18.tv_in1k; a bare resnet18 now means others in timm
weights: imagenet
seed: 42

model_mpp: native
stride: 16                # one pyramid level: layer3, plus layer4 upsampled
deepest_stride: 32
head_channels: 128        # *
head_depth: 3             # *

box_px: 50
anchors_px: [38.4, 44.8, 51.2, 57.6]
positive_iou: 0.5
negative_iou: 0.4
focal_alpha: 0.75
focal_gamma: 2

crop_px: 512
crops_per_epoch: 5000     # *
at_cell: 0.5
at_hard_negative: 0.4
jitter_px: 256
rotation_degrees: 90      # *
zoom: [1.0, 1.2]          # *

epochs: 40                # *
batch_size: 12            # *
opt: adamw                # **
lr: 1.0e-4                # *
weight_decay: 0.01        # **
sched: cosine             # **
sched_on_updates: true
warmup_epochs: auto
eval_metric: map

nms_iou: 0.4
radius: 25 px
context_px: 320
threshold_on: [train, val]
threshold_range: [0.3, 0.98]

channels_last: true
