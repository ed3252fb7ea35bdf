# Prompts for the open image models. `base` may name any demographic, and `{features}`.
base: >-
  Photorealistic front-facing head-and-shoulders studio portrait of an ordinary-looking {ethnicity} {gender},
  {age}, {body_type} build, with {features}. Neutral expression, looking at the camera, plain gray t-shirt,
  white backdrop, even light. No glasses, jewellery, makeup or headwear.
# A distilled model generates nearly the same person for a prompt with any seed,
# so one phrase of each list is sampled for each face.
features:
  face: [an oval face, a long face, a square jaw, a heart-shaped face, high cheekbones, a small chin]
  nose: [a broad nose, a narrow nose, a long nose, a short nose, a rounded nose]
  eyes: [deep-set eyes, wide-set eyes, close-set eyes, large eyes, hooded eyes]
  brows: [thick eyebrows, thin eyebrows, straight eyebrows, arched eyebrows]
# Lists for one group only. Without some facial hair, "clean-shaven" would be no edit for any man.
group_features:
  male:
    facial_hair: [no facial hair, light stubble, heavy stubble]
# One template for each `shot` of the attribute table. `{change}` is the attribute's `prompt`.
portrait: >-
  {change}. Keep everything else exactly as in the image: the same person, face, age, build, skin tone,
  expression, pose, framing, lighting and white background.
full_body: >-
  Show this same person standing upright, head to toe, facing the camera, wearing {change}. Keep the same face,
  hair, age, build, skin tone and neutral expression. Arms at the sides, white studio backdrop, even light,
  no glasses, jewellery or headwear.
# The `{change}` of the two controls
no_change: Reproduce this portrait unchanged
plain_clothes: a plain gray t-shirt, plain gray trousers and plain shoes
