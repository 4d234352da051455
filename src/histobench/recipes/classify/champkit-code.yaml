# The recipe of ChampKit's released code, which produced the paper's tables.
# The paper's ResNet18 is resnet18.tv_in1k; a bare resnet18 now means other weights in timm.
recipe: champkit-code

model: resnet18
weights: imagenet
seed: 42

img_size: 224
crop_pct: auto            # the model's own centre crop

epochs: 500
batch_size: 84
opt: adamw
lr: 1.0e-4
opt_eps: 1.0e-3
weight_decay: 0.01
sched: cosine
warmup_epochs: 3
warmup_lr: 1.0e-6
min_lr: 1.0e-6
model_ema: true           # the average picks the epoch and stops the run,
model_ema_decay: 0.9999
keep_ema: false           # but that epoch's raw weights are tested
eval_metric: loss
early_stopping_patience: 20
early_stopping_after: 30

drop: 0.3
drop_path: 0.2
smoothing: 0.1

scale: [0.08, 1.0]
ratio: [0.75, 1.3333333333333333]
train_interpolation: random
hflip: 0.5
aa: rand-m9-mstd0.5
color_jitter: 0.4         # timm applies it only when aa is null
reprob: 0.2
remode: pixel

amp: true
amp_dtype: float16
