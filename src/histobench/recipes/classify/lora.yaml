# A pretrained transformer stays frozen, and each of its linear layers learns a low-rank update. These are merged
# into the weights when training ends, so the stored model is the plain architecture.
recipe: lora

model: facebook/dinov2-small    # needs the extra `transformers`; any timm transformer or preset serves too
weights: pretrained
seed: 42
lora_rank: 8
lora_alpha: 16

img_size: native
crop_pct: 1.0
crop_mode: squash
test_views: 4

epochs: auto              # about 30,000 patches seen, in 5 to 30 epochs
batch_size: 32
opt: adamw
lr: auto                  # 0.0005
opt_betas: [0.9, 0.99]
weight_decay: 0.01
clip_grad: 1.0
sched: cosine
sched_on_updates: true
warmup_epochs: auto
eval_metric: last
zero_head: true
balance: weights

hflip: 0.5
vflip: 0.5
turns: true
rotation_degrees: auto    # these three apply to a run of more than 8 epochs
zoom: auto
translate: auto
stain_scale: 0.3
stain_shift: 0.075

amp: true
fused: true
