# The default: a short schedule at the patches' own size, augmented a batch at a time.
recipe: fast

model: resnet18
weights: imagenet
seed: 42

img_size: native
crop_pct: 1.0
crop_mode: squash
test_views: 4             # the four quarter turns, averaged

epochs: auto              # about 30,000 patches seen, in 5 to 30 epochs
batch_size: 32
opt: adamw
lr: auto                  # from the kind of model and its weights
opt_betas: [0.9, 0.99]
weight_decay: 0.05
sched: cosine
sched_on_updates: true
warmup_epochs: auto       # a tenth of the run
eval_metric: last         # the schedule ends at a rate of zero, so the last epoch is kept
freeze_stride: auto       # a pretrained network's stages down to stride 4 stay as they are
zero_head: true
balance: weights          # every class weighs the same in the loss

hflip: 0.5
vflip: 0.5
turns: true
rotation_degrees: auto    # these three apply to a run of more than 8 epochs
zoom: auto
translate: auto
stain_scale: 0.3
stain_shift: 0.075

amp: true
channels_last: true
fused: true
