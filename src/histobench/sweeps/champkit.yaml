# The 42 runs of the ChampKit paper: seven models and weights on six tasks.
datasets: [pcam, tils, msi-crc-ffpe, msi-crc-frozen, msi-stad, mhist]
paper_split: true         # the MSI tasks' validation split is drawn by patch, and leaks patients
recipe: champkit-code
seeds: [42]
models:
  - {model: resnet18.tv_in1k, weights: [none, imagenet, ssl-ciga]}
  - {model: resnet50.a1_in1k, weights: [none, imagenet]}
  - {model: vit_small_r26_s32_224.augreg_in21k_ft_in1k, weights: [none, imagenet]}
