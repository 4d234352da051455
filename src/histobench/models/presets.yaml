# Models by a short name. The facts come from the loaders of eva, THUNDER and TRIDENT.
# `tested: false` means that the preset has never been run against the real weights.
uni:
  source: hf-hub:MahmoodLab/uni
  arguments: {init_values: 1.0e-5, dynamic_img_size: true}
  architecture: {name: vit_large_patch16_224}
  pooling: cls
uni2-h:
  source: hf-hub:MahmoodLab/UNI2-h
  swiglu: true
  arguments:
    {img_size: 224, patch_size: 14, depth: 24, num_heads: 24, embed_dim: 1536, init_values: 1.0e-5,
     mlp_ratio: 5.33334, no_embed_class: true, reg_tokens: 8}
  architecture: {name: vit_giant_patch14_224, dynamic_img_size: true}
  pooling: cls
virchow2:
  source: hf-hub:paige-ai/Virchow2
  swiglu: true
  architecture:
    {name: vit_huge_patch14_224, init_values: 1.0e-5, reg_tokens: 4, mlp_ratio: 5.3375, global_pool: "",
     dynamic_img_size: true}
  pooling: cls+mean
  preprocessing: {interpolation: bicubic}
h-optimus-0:
  source: hf-hub:bioptimus/H-optimus-0
  arguments: {init_values: 1.0e-5}
  architecture: {name: vit_giant_patch14_reg4_dinov2, img_size: 224}
  pooling: cls
  preprocessing: {mean: [0.707223, 0.578729, 0.703617], std: [0.211883, 0.230117, 0.177517]}
prov-gigapath:
  source: hf-hub:prov-gigapath/prov-gigapath
  architecture: {name: vit_giant_patch14_dinov2, img_size: 224, patch_size: 16}
  pooling: cls
  preprocessing: {crop_pct: 0.875, interpolation: bicubic}
phikon:
  source: transformers:owkin/phikon
  arguments: {add_pooling_layer: false}
  pooling: cls
  pretrained_on_tcga: true
phikon-v2:
  source: transformers:owkin/phikon-v2
  pooling: cls
  preprocessing: {interpolation: bicubic}
  pretrained_on_tcga: true
dinov2-small:
  source: transformers:facebook/dinov2-small
  architecture: {model_type: dinov2, hidden_size: 384, num_attention_heads: 6, image_size: 518, patch_size: 14}
  pooling: cls
  preprocessing: {crop_pct: 0.875, interpolation: bicubic}
  tested: true
