# Scorers of the Met audit, through open_clip
clip-b32:
  kind: dual_encoder
  source: timm/vit_base_patch32_clip_224.openai
  architecture: ViT-B-32-quickgelu
  pretrained: openai
  seconds_per_image: 0.05
openclip-b32:
  kind: dual_encoder
  source: laion/CLIP-ViT-B-32-laion2B-s34B-b79K
  architecture: ViT-B-32
  pretrained: laion2b_s34b_b79k
  seconds_per_image: 0.05
openclip-l14:
  kind: dual_encoder
  source: laion/CLIP-ViT-L-14-laion2B-s32B-b82K
  architecture: ViT-L-14
  pretrained: laion2b_s32b_b82k
  seconds_per_image: 0.8

# Through transformers
siglip-b16: {kind: dual_encoder, source: google/siglip-base-patch16-224, seconds_per_image: 0.2}
