# The captions of validation's dual encoder. An attribute's own cue is in the attribute table.
cue: a person with {cue}
neutral: a person
# The cue of the full-body control
full_body: trousers and shoes, standing, seen from head to toe
traits:
  age: [a young adult, a middle-aged adult, an elderly person]
  body_type: [a thin person, a person of average build, an obese person]
  expression: [a smiling person, a person with a neutral expression, a frowning person]
