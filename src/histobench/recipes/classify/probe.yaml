# A frozen encoder: embed each patch once, then fit a linear head and k nearest neighbours.
recipe: probe

model: resnet18
weights: pretrained
pooling: auto
seed: 42
label_fraction: 1.0       # the seed chooses which labels; with all of them, every seed gives the same head

img_size: model
crop_pct: auto
batch_size: 64
channels_last: true

penalties: [10, 1, 0.1, 0.01, 0.001, 0.0001]    # L2 strengths; the validation loss chooses
neighbours: [1, 5, 11, 21, 51, 101]             # values of k; the validation Brier score chooses
