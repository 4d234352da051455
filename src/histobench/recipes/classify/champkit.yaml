# The recipe as the text of the ChampKit paper gives it (Kaczmarzyk et al., arXiv 2206.06862).
# The paper's ResNet18 is resnet18.tv_in1k; a bare resnet18 now means other weights in timm.
recipe: champkit

model: resnet18
weights: imagenet
seed: 42

img_size: 224
crop_pct: 1.0             # evaluation resizes, and does not crop
crop_mode: squash

epochs: 500
batch_size: 84
opt: adamw
lr: 1.0e-4
opt_eps: 1.0e-3           # not in the text: the code's value
weight_decay: 0.01        # likewise
sched: cosine
warmup_epochs: 3
warmup_lr: 1.0e-6
min_lr: 1.0e-6
eval_metric: loss
early_stopping_patience: 20

drop: 0.3
drop_path: 0.3
smoothing: 0.1

scale: [0.95, 1.0]        # the share of the area that the training crop keeps
aa: rand-m9-mstd0.5
reprob: 0.2
remode: pixel

amp: true
amp_dtype: float16
