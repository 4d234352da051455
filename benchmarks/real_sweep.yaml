# The sweep behind the table in docs/reference/results.md, which says how to run it.
datasets:
  - {name: pcam, data: pcam, epochs: 1}
  - {name: kather2016, data: kather2016.csv, epochs: 10}
seeds: [0, 1]
img_size: native
crop_pct: 1.0
test_views: 1
models:
  - {model: resnet18, weights: [none, imagenet], recipe: fast}
  - {model: [resnet18, resnet50], weights: imagenet, recipe: probe}
  - {model: dinov2-small, recipe: probe}
