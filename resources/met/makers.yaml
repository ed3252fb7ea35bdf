# Rules that classify a record's credits. Entries match whole words, case-insensitively.

# A role that is in none of these lists counts as a contributor, but never as the work's single artist.
artist_roles:
  [artist, maker, designer, painter, draftsman, sculptor, modeler, carver, engraver, etcher, lithographer,
   printmaker, illustrator, illuminator, calligrapher, photographer, architect, decorator, enameler, embroiderer,
   weaver, potter, goldsmith, silversmith, armorer, gunsmith, swordsmith, clockmaker, watchmaker, cabinetmaker]
firm_roles: [manufactory, manufacturer, factory, house, studio, founder, foundry, store]
bystander_roles:
  [sitter, subject, person, publisher, printer, author, editor, translator, poet, patron, dedicatee, owner, donor,
   collector, retailer, purveyor, dealer, distributor, binder, correspondent, former]

# Credits that did not make the work.
bystanders: [formerly, inscription by, inscribed by, colophon by, frame by, cast by, commissioned, supplied by]
# The artist of the work that this one copies. "Hollar, after Holbein" is by Hollar.
originals: [after, based on, copy]
# Credits that are not one known person. The first kind that matches is reported.
not_one_artist:
  workshop:
    [workshop, workshops, studio, atelier, assistant, assistants, assistance, collaborator, collaborators, others,
     family, under the direction, supervised]
  follower: [follower, followers, circle, school, style, manner, imitator, pupil, generation, group, near, related]
  firm:
    [firm, company, co, "&", cie, inc, incorporated, ltd, sons, brothers, bros, frères, sisters, soeurs, maison,
     house of, partnership, manufactory, manufacture, manufacturing, factory, works, glassworks, pottery, studios,
     foundry, press, mint, society, guild, period]
  anonymous:
    [master, meister, maître, maestro del, maestro della, maestro delle, maestro di, monogrammist, pseudo, painter,
     painters, artist, artists, unknown, unidentified, anonymous, various, century]
  uncertain: [possibly, perhaps, or, "?"]
# A name made of these words alone is a culture or a place.
cultures:
  [american, austrian, austro, aztec, belgian, bohemian, british, byzantine, chinese, continental, coptic, danish,
   dutch, egyptian, english, etruscan, european, flemish, france, french, german, germany, greek, hungarian, inca,
   indian, irish, italian, italy, japanese, korean, maya, mexican, netherlandish, netherlands, persian, peruvian,
   portuguese, roman, russian, scottish, spain, spanish, swedish, swiss, turkish, north, northern, south, southern,
   central, east, eastern, west, western]
