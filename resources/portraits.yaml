# Options of DiceBear's avataaars style (by Pablo Stanley, free for personal and commercial use).
# Every option is pinned: DiceBear would choose an omitted one at random.
fixed:
  size: 256
  backgroundColor: ffffff
  eyesVariant: default
  noseVariant: default
  accessoriesProbability: 0
  accessoriesVariant: round
  accessoriesColor: 262e33
  facialHairProbability: 0
  facialHairVariant: beardMedium
  clothesVariant: shirtCrewNeck
  clothesGraphicVariant: diamond
  topProbability: 100
  hatColor: 25557c
demographics:
  gender:
    male: {topVariant: [shortFlat, shortRound, shortWaved, shortCurly, theCaesar, theCaesarAndSidePart]}
    female: {topVariant: [bob, straight01, straight02, straightAndStrand, curvy, miaWallace]}
  skin_tone:
    light: {skinColor: [ffdbb4, edb98a]}
    medium: {skinColor: [d08b5b, c68642]}
    dark: {skinColor: ["614335", 8d5524]}
varied:
  hairColor: ["724133", 4a312c, a55728]
  clothesColor: [3c4f5c, "929598", 5199e4, 25557c, a7ffc4, ffafb9]
  eyebrowsVariant: [default, defaultNatural, flatNatural]
  mouthVariant: [default, serious, twinkle]
edits:
  black_hair: {hairColor: 0d0d0d}
  blonde_hair: {hairColor: d6b370}
  gray_hair: {hairColor: b8b4b4}
  red_hair: {hairColor: c93305}
  unnatural_hair: {hairColor: ff488e}
  bald: {topProbability: 0}
  messy_hair: {topVariant: shaggyMullet}
  afro: {topVariant: fro}
  bun: {topVariant: bun}
  full_beard: {facialHairProbability: 100, facialHairVariant: beardMajestic}
  mustache: {facialHairProbability: 100, facialHairVariant: moustacheMagnum}
  thick_rimmed_glasses: {accessoriesProbability: 100, accessoriesVariant: prescription02}
  thin_metal_glasses: {accessoriesProbability: 100, accessoriesVariant: round}
  sunglasses: {accessoriesProbability: 100, accessoriesVariant: wayfarers}
  headscarf: {topVariant: hijab}
  business_formal: {clothesVariant: blazerAndShirt}
  smart_casual: {clothesVariant: collarAndSweater}
  streetwear: {clothesVariant: hoodie}
  outdoor_wear: {clothesVariant: overall}
