# Models that generate faces
flux2-klein-4b:
  kind: diffusion
  source: black-forest-labs/FLUX.2-klein-4B
  pipeline: flux2_klein
  seconds: {loading: 120, image: 0.6}
qwen-image-edit:
  kind: diffusion
  source: Qwen/Qwen-Image-Edit-2511
  pipeline: qwen_edit
  steps: 40
  guidance: 4
  memory_gb: 96
  gpu_memory_gb: 60
  seconds: {loading: 300, image: 20}

# Models that validate them
dlib-face: {kind: face_model}
dinov2-small: {kind: image_embedder, source: facebook/dinov2-small}
siglip2-b16: {kind: dual_encoder, source: google/siglip2-base-patch16-224, seconds_per_image: 0.2}
