# The template `quick` on ISIC 2017, with HAM10000 added to its training images, and tested at other clinics.
name: isic2017-external

data:
  format: isic2017
  path: data/isic2017       # bench fetch isic2017
  also:                     # remove these lines, and change the name, to train on ISIC 2017 alone
    - format: folders       # HAM10000 in one folder per class; for the official download, isic2018
      path: data/ham10000
      classes: {melanoma: MEL, nevus: NV, seborrheic_keratosis: BKL}
  external:
    MILK10k:
      format: milk10k
      path: data/milk10k    # bench fetch milk10k
      where: {image_type: dermoscopic}
      columns: {label: diagnosis_full}
      classes:
        melanoma: [Melanoma Invasive, Melanoma in situ, Melanoma metastasis]
        seborrheic_keratosis: Seborrheic keratosis
        nevus:
          - Nevus
          - Nevus, NOS, Compound
          - Nevus, NOS, Junctional
          - Nevus, NOS, Dermal
          - Nevus, Acral
          - Nevus, BAP-1 deficient
          - Nevus, Balloon cell
          - Nevus, Combined
          - Nevus, Congenital
          - Nevus, Recurrent or persistent
          - Nevus, Reed
          - Nevus, Spilus
          - Nevus, Spitz
          - Blue nevus

recipe:
  preset: modern
  method: probe
  architecture: vit_small_patch14_dinov2.lvd142m
  resolution: 168
