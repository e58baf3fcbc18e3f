# The ensemble that isic2017-probes.yaml chooses, tested on ISIC 2017 and at other clinics.
name: isic2017-ensemble

data:
  format: isic2017
  path: data/isic2017       # bench fetch isic2017
  train_on: [train, validation]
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
  resolution: 224

sweep:
  architecture: [vit_small_patch14_dinov2.lvd142m, vit_base_patch14_dinov2.lvd142m]

report:
  fusions:
    - name: Images alone
      where: {architecture: [vit_small_patch14_dinov2.lvd142m, vit_base_patch14_dinov2.lvd142m]}
  headline: Images alone
