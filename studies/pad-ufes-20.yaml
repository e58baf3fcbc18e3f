# PAD-UFES-20: phone photographs of six diagnoses, scored by balanced accuracy on held-out patients.
name: pad-ufes-20

data:
  format: pad-ufes-20
  path: data/pad-ufes-20            # bench fetch pad-ufes-20

recipe:
  preset: modern
  architecture: convnext_tiny.fb_in22k_ft_in1k
  resolution: 224

report:
  subgroups: [gender]               # not under metadata: a blank gender or skin tone gives the label away
