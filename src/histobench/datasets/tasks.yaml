# The six tasks of ChampKit (Kaczmarzyk et al., arXiv 2206.06862).
# `sizes` is the paper's Table 5, as [negative, positive]. `published` is its Tables 1 to 4, as [AUROC, F1].
pcam:
  title: Tumour in lymph nodes (PatchCamelyon)
  layout: pcam
  classes: [tumor-negative, tumor-positive]
  patch_px: 96
  mpp: 0.972  # a quarter of the scans' resolution of 0.243
  licence: CC0 1.0
  citation: Veeling et al. 2018; doi:10.5281/zenodo.2546921
  record: 2546921
  champkit_folder: task1_tumor_notumor/images
  files:
    camelyonpatch_level_2_split_train_x.h5.gz: 1571f514728f59376b705fc836ff4b63
    camelyonpatch_level_2_split_train_y.h5.gz: 35c2d7259d906cfc8143347bb8e05be7
    camelyonpatch_level_2_split_valid_x.h5.gz: d5b63470df7cfa627aeec8b9dc0c066e
    camelyonpatch_level_2_split_valid_y.h5.gz: 2b85f58b927af9964a4c15b8f7e8f179
    camelyonpatch_level_2_split_test_x.h5.gz: d8c2d60d490dbd479f8199bdfa0cf6ec
    camelyonpatch_level_2_split_test_y.h5.gz: 60a7035772fbdb7f34eb86d4420cf66a
  optional_files:
    - camelyonpatch_level_2_split_train_meta.csv
    - camelyonpatch_level_2_split_valid_meta.csv
    - camelyonpatch_level_2_split_test_meta.csv
  sizes: {train: [131072, 131072], val: [16399, 16369], test: [16391, 16377]}
  published:
    vit_small_r26_s32_224: {none: [0.951, 0.845], imagenet: [0.963, 0.910]}
    resnet50: {none: [0.913, 0.775], imagenet: [0.963, 0.872]}
    resnet18: {none: [0.900, 0.803], imagenet: [0.947, 0.829], ssl-ciga: [0.956, 0.858]}
tils:
  title: Tumour-infiltrating lymphocytes
  layout: tils
  classes: [til-negative, til-positive]
  patch_px: 100
  mpp: 0.5
  licence: CC BY 4.0
  citation: Kaczmarzyk et al. 2022; doi:10.5281/zenodo.6604094
  record: 6604094
  champkit_folder: task2_tils/images-tcga-tils/pancancer
  files:
    TCGA-TILs.tar.gz: 42d387c2f8d300dea8bb8a544b43ad3c
  sizes: {train: [170015, 39206], val: [33398, 5203], test: [45774, 10501]}
  published:
    vit_small_r26_s32_224: {none: [0.968, 0.811], imagenet: [0.962, 0.805]}
    resnet50: {none: [0.968, 0.797], imagenet: [0.973, 0.837]}
    resnet18: {none: [0.975, 0.835], imagenet: [0.983, 0.863], ssl-ciga: [0.981, 0.855]}
msi-crc-ffpe:
  title: Microsatellite instability, colorectal, FFPE
  layout: msi
  classes: [MSS, MSIMUT]
  patch_px: 224
  mpp: 0.5
  licence: CC BY 4.0
  citation: Kather et al. 2019; doi:10.5281/zenodo.2530835
  record: 2530835
  champkit_folder: task3_msi_crc_ffpe/images
  files:
    CRC_DX_TRAIN_MSS.zip: 0dbb048590925920c383e423fa282f77
    CRC_DX_TRAIN_MSIMUT.zip: d98f4ee32f5923a09779d9aabd773e37
    CRC_DX_TEST_MSS.zip: 3407a53dddec68e67f49b863a3520e88
    CRC_DX_TEST_MSIMUT.zip: 006962fd57ffa71db43f3d768a63d9ec
  sizes: {train: [37363, 37363], val: [9341, 9341], test: [70569, 28335]}
  published:
    vit_small_r26_s32_224: {none: [0.710, 0.476], imagenet: [0.657, 0.408]}
    resnet50: {none: [0.480, 0.351], imagenet: [0.710, 0.507]}
    resnet18: {none: [0.693, 0.468], imagenet: [0.708, 0.454], ssl-ciga: [0.681, 0.456]}
msi-crc-frozen:
  title: Microsatellite instability, colorectal, frozen
  layout: msi
  classes: [MSS, MSIMUT]
  patch_px: 224
  mpp: 0.5
  licence: CC BY 4.0
  citation: Kather et al. 2019; doi:10.5281/zenodo.2532612
  record: 2532612
  champkit_folder: task4_msi_crc_frozen/images
  files:
    CRC_KR_TRAIN_MSS.zip: db3f5a846e8ebd08b097a82a44f6adda
    CRC_KR_TRAIN_MSIMUT.zip: 8ab26b5ba2cfde43ad0a6c3d7e14a40e
    CRC_KR_TEST_MSS.zip: dd747dae3c842ef01534d25a1deaf99d
    CRC_KR_TEST_MSIMUT.zip: 99e6e9434d23ffd58ee1e09f93624c21
  sizes: {train: [24358, 24357], val: [6089, 6090], test: [60574, 17675]}
  published:
    vit_small_r26_s32_224: {none: [0.653, 0.383], imagenet: [0.704, 0.367]}
    resnet50: {none: [0.626, 0.326], imagenet: [0.736, 0.475]}
    resnet18: {none: [0.679, 0.420], imagenet: [0.688, 0.397], ssl-ciga: [0.679, 0.396]}
msi-stad:
  title: Microsatellite instability, stomach, FFPE
  layout: msi
  classes: [MSS, MSIMUT]
  patch_px: 224
  mpp: 0.5
  licence: CC BY 4.0
  citation: Kather et al. 2019; doi:10.5281/zenodo.2530835
  record: 2530835
  champkit_folder: task5_msi_stad_ffpe/images
  files:
    STAD_TRAIN_MSS.zip: 273295ed37ebccc3a574ab9106145e32
    STAD_TRAIN_MSIMUT.zip: c785506ccdf49d4d08b65c5e7cdd28ae
    STAD_TEST_MSS.zip: 8f324496c6feffe5353f493ae5e8c9ff
    STAD_TEST_MSIMUT.zip: 77941b8914a2fac469ce4843c75ee19a
  sizes: {train: [40228, 40228], val: [10057, 10057], test: [90104, 27904]}
  published:
    vit_small_r26_s32_224: {none: [0.660, 0.429], imagenet: [0.658, 0.396]}
    resnet50: {none: [0.576, 0.370], imagenet: [0.747, 0.513]}
    resnet18: {none: [0.685, 0.425], imagenet: [0.705, 0.479], ssl-ciga: [0.717, 0.465]}
mhist:
  title: Colorectal polyps (MHIST)
  layout: mhist
  classes: [HP, SSA]
  patch_px: 224
  licence: the terms on its form
  citation: Wei et al. 2021; bmirds.github.io/MHIST
  form: https://bmirds.github.io/MHIST
  champkit_folder: task6_precancer_vs_benign_polyps/images-split
  files:
    annotations.csv: 4f4a2c2b621c4caa16635273c9b383f5
    images.zip: 486973abb3cf7985df2034701d81e9c1
  sizes: {train: [1247, 493], val: [298, 137], test: [617, 360]}
  published:
    vit_small_r26_s32_224: {none: [0.680, 0.000], imagenet: [0.882, 0.784]}
    resnet50: {none: [0.672, 0.210], imagenet: [0.884, 0.741]}
    resnet18: {none: [0.665, 0.282], imagenet: [0.919, 0.804], ssl-ciga: [0.911, 0.768]}
