# Whole words of a record's medium, or failing that of its classification.
# The first group that matches is used. A record that matches none is "other".
photograph:
  [photograph, photographs, daguerreotype, ambrotype, tintype, cyanotype, autochrome, albumen, gelatin silver,
   salted paper, platinum print, palladium print, carbon print, chromogenic, negative]
print:
  [etching, etchings, engraving, engravings, lithograph, lithographs, chromolithograph, lithography, woodcut,
   woodcuts, woodblock, aquatint, drypoint, mezzotint, monotype, screenprint, linocut, print, prints]
painting:
  [oil, tempera, fresco, acrylic, encaustic, distemper, watercolor on ivory, hanging scroll, handscroll,
   painting, paintings, miniatures]
drawing_paper:
  [graphite, chalk, charcoal, pastel, pencil, crayon, plumbago, silverpoint, pen, wash, watercolor, gouache,
   paper, drawing, drawings]
sculpture: [marble, bronze, terracotta, limestone, sandstone, alabaster, plaster, sculpture]
